// Peers in Python processes of their own.
#pragma once

#include <pstreams/pstream.h>

#include <nlohmann/json_fwd.hpp>

#include "bench/harness/gpu.hpp"

namespace bench {

/// A script in the folder beside this program, which answers each line of JSON with another. Keep one alive at a time:
/// a second would inherit the first one's pipes, and so keep its input from ending.
class PythonProcess {
 public:
  /// `needs` names the packages that the script imports.
  PythonProcess(const std::string& script_name, std::string argument, std::string needs);
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;
  ~PythonProcess();

  nlohmann::json ask(const nlohmann::json& request) const;

 private:
  std::string needs_;
  mutable redi::pstream process_;
};

inline constexpr int usual_bursts = 20, few_bursts = 12;

/// Times the two sides in bursts of runs, in ABBA order. Each side times itself as Gpu::compare does.
Timings take_bursts(const Gpu& gpu, const Work& ours, const PythonProcess& theirs, int bursts);

class PythonPeer : private PythonProcess {
 public:
  explicit PythonPeer(const Gpu& gpu);

  /// Has the script prepare the case that `request` describes, then times both sides in bursts.
  Timings compare(const Work& ours, const nlohmann::json& request, int bursts = usual_bursts) const;

 private:
  const Gpu& gpu_;
};

}  // namespace bench
