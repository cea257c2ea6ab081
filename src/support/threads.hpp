// What the rest of the library must know about this process's threads.
#pragma once

#include <atomic>
#include <mutex>

namespace tegula::detail {

/// It rises in the child of each `fork` that follows its first call. That child has only the thread that forked, so
/// whatever another thread had begun in an earlier generation never ends.
int fork_generation();

/// No other thread has it when the process forks, so a child finds whole what it guards. Take no other lock under it.
std::mutex& mutex_held_across_fork();

/// Marks a wait that ends without help from the continuations that are queued, as one for a step or a compiler does.
/// A pool of threads gains nothing by growing meanwhile.
class FiniteWait {
 public:
  /// Where this thread's waits are counted, if it is a pool's.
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
