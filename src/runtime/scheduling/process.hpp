// What becomes of work in flight when the process forks or exits.
#pragma once

#include <exception>

namespace tegula::detail {

/// From now on, the child of a fork gets a runtime that works, in which the parent's unfinished steps have failed.
void watch_forks();
/// The failure of those steps.
std::exception_ptr abandoned_at_fork();
/// For what a fork has left in a state that is not safe to destroy. It then does not count as a leak.
void keep_for_ever(const void* object);

/// Registers a handler that lets the work in flight end, and prints the failures that were never thrown.
void report_failures_at_exit();

/// Held by a submitted operation that has steps yet to submit, so that an exit waits for those too.
class PendingRun {
 public:
  PendingRun();
  PendingRun(const PendingRun&) = delete;
  PendingRun& operator=(const PendingRun&) = delete;
  ~PendingRun();

 private:
  bool is_counted_;
};

}  // namespace tegula::detail
