// A queue whose steps are functions, which worker threads call in order.
#pragma once

#include "runtime/scheduling/scheduler.hpp"

namespace tegula::detail {

Queue* new_host_queue(Backend& backend);

/// An exception from `work` is the step's failure. `work` is skipped if a step that produced its inputs has failed.
StepHandle submit_host_step(Backend& backend, Submission::Kind kind, std::span<const Claim> claims,
                            const Placement& placement, std::function<void()> work);

}  // namespace tegula::detail
