// The threads that run host steps, continuations and coroutines. They learn that GPU work is over by polling, so no
// user's code ever runs on a thread of the driver's. They are started on demand, and last as long as the process.
#pragma once

#include <functional>

#include "runtime/scheduling/queue.hpp"

namespace tegula::detail::workers {

/// It must not throw.
using Job = std::function<void()>;

void post(Job job);
/// Runs the job once the steps are over. No thread is blocked for it meanwhile.
void post_after(const Fences& fences, Job job);
/// Likewise, for a job that runs host steps.
void post_step_after(const Fences& fences, Job job);
/// Says that a host step has finished.
void nudge();

bool is_this_thread();
/// In the child of a fork, forgets the parent's threads and jobs.
void start_afresh();

}  // namespace tegula::detail::workers
