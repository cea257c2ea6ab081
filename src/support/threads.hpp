// What the rest of the library must know about this process's threads.
#pragma once

#include <atomic>
#include <mutex>

namespace tegula::detail {

/// A counter that rises in the child of each `fork` after its first call. A child has only the thread that forked, so
/// whatever another thread began in an earlier generation never ends.
int fork_generation();

/// This mutex is held across each fork, so a child finds the data that it guards consistent. Take no other lock under
/// it.
std::mutex& mutex_held_across_fork();

/// Marks a wait that needs no queued continuation to end, such as one for a step or a compiler. A thread pool gains
/// nothing by growing during such a wait.
class FiniteWait {
 public:
  /// The pool's count of such waits, or null if this thread is in no pool.
  static constinit inline thread_local std::atomic<int>* count = nullptr;

  FiniteWait() {
    if (count != nullptr) ++*count;
  }
  FiniteWait(const FiniteWait&) = delete;
  FiniteWait& operator=(const FiniteWait&) = delete;
  ~FiniteWait() {
    if (count != nullptr) --*count;
  }
};

}  // namespace tegula::detail
