// A peer in a Python process of its own, which runs peers.py.
#pragma once

#include <sys/types.h>

#include <nlohmann/json_fwd.hpp>

#include "bench/gpu.hpp"

namespace bench {

class PythonPeer {
 public:
  explicit PythonPeer(const Gpu& gpu);
  PythonPeer(const PythonPeer&) = delete;
  PythonPeer& operator=(const PythonPeer&) = delete;
  ~PythonPeer();

  /// Has the script prepare the case that `request` describes. Then the two sides take bursts of turns in ABBA order,
  /// each timing its own as Gpu::compare does.
  Timings compare(const Work& ours, const nlohmann::json& request) const;

 private:
  nlohmann::json ask(const nlohmann::json& request) const;

  const Gpu& gpu_;
  pid_t process_ = 0;
  int socket_ = -1;
};

}  // namespace bench
