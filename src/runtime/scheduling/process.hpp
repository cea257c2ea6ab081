// What becomes of work in flight when the process forks or exits.
#pragma once

#include <exception>

namespace tegula::detail {

/// Installs atfork handlers. A child then gets a working runtime, in which the parent's unfinished steps have failed.
void watch_forks();
/// The failure of those steps.
std::exception_ptr abandoned_at_fork();
/// For an object that is unsafe to destroy after a fork. It stays reachable, so leak checkers ignore it.
void leak(const void* object);

/// Registers a handler that lets the work in flight end, and prints the failures that were never thrown.
void report_failures_at_exit();

/// A submitted operation holds one while it has steps left to submit, so that an exit waits for those too.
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
