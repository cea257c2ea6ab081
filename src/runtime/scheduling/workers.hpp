// The threads that run host steps, continuations and coroutines. They poll for the end of GPU work, so user code never
// runs on a driver's thread. They start on demand, and last as long as the process.
#pragma once

#include <functional>

#include "runtime/scheduling/queue.hpp"

namespace tegula::detail::workers {

/// It must not throw.
using Job = std::function<void()>;

void post(Job job);
/// Runs the job once the steps are over. No thread is blocked for it meanwhile.
void post_after(const Fences& fences, Job job);
/// As `post_after`, in the pool for host steps.
void post_step_after(const Fences& fences, Job job);
/// Tells the pools that a host step has finished.
void notify_step_finished();

bool is_this_thread();
/// In the child of a fork, forgets the parent's threads and jobs.
void reset_after_fork();

}  // namespace tegula::detail::workers
