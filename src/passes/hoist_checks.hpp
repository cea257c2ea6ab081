// Moves the checks that are left in the kernel out of their loops.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Takes each check that every iteration of a counting loop makes, on the loop's own index, on a tile of the indices up
/// to the next iteration's, or on one that does not change. The first and last index are checked before the loop, if it
/// runs at all, and it makes no iterations if they fail. So the same launches fail as before. Run it after
/// place_checks.
void hoist_checks(ir::Function& function);

}  // namespace tegula::detail::passes
