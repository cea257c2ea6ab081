// The decisions that refine a plan for Hopper, once its streams and rings are known.
#pragma once

#include "backends/cuda/codegen/plan.hpp"

namespace tegula::detail::cuda {

/// Finds the products that may be left running from one trip of a loop into the next, and the rings that they hold.
void plan_overlaps(Plan& plan, const ir::Function& function, const ir::Uses& uses);

/// Pairs the programs that are neighbours along `axis` of the grid, if they fill their rings in step and some tile is
/// the same for both.
void plan_cluster(Plan& plan, const ir::Function& function, int axis);

}  // namespace tegula::detail::cuda
