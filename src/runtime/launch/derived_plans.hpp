// The backward passes that have been derived from a kernel.
#pragma once

#include "passes/gradients/derive.hpp"
#include "runtime/launch/kernel.hpp"

namespace tegula::detail {

struct DerivedPlan {
  passes::gradients::Plan plan;
  std::vector<std::shared_ptr<KernelState>> kernels;  // one a step
};

/// Finds or derives the plan. It chooses the request's `known_scalars` itself.
std::shared_ptr<const DerivedPlan> derived_plan(const TracedKernel& kernel, passes::gradients::Request request);

}  // namespace tegula::detail
