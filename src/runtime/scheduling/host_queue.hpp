// A queue whose steps are functions, which worker threads call in order.
#pragma once

#include "runtime/scheduling/scheduler.hpp"

namespace tegula::detail {

Queue* new_host_queue(Backend& backend);

/// What `work` throws is the step's failure. It is not called if a step that it takes data from has failed.
Receipt submit_host_step(Backend& backend, Turn::Kind kind, std::span<const Claim> claims, const Placement& placement,
                         std::function<void()> work);

}  // namespace tegula::detail
