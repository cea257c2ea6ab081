// Finds a global that has changed since a kernel was traced, at little cost to a launch.
#pragma once

#include <atomic>
#include <functional>

#include "trace/transcript.hpp"

namespace tegula::detail {

/// A global that the kernel used as a number is compared at each launch. Any other shows only if the kernel's C++ runs
/// again. That is done at each of its first launches, and later for a 400th of the time, which all kernels share.
class GlobalWatch {
 public:
  explicit GlobalWatch(const trace::Transcript& transcript);

  bool is_retrace_due() const;
  /// Calls `retrace`, and unless that throws, works out when the next is due.
  void run(const std::function<void()>& retrace);

 private:
  std::vector<trace::WatchedNumber> watched_;
  std::atomic<i64> early_launches_;
  std::atomic<i64> due_{0};  // in nanoseconds
};

}  // namespace tegula::detail
