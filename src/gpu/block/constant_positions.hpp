// Finds the takes that only rearrange a tile in a fixed way, as a slice, a flip or a roll does.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::gpu {

/// For each place along a take's axis, the position that it takes, if that is a constant and the same in every line.
std::optional<std::vector<i64>> constant_positions(const ir::Function& function, const ir::Uses& uses,
                                                   const ir::Op& take);

}  // namespace tegula::detail::gpu
