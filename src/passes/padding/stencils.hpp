// What stencils have in common, whether the host has unrolled their taps or a loop walks them.
#pragma once

#include "passes/padding/analysis.hpp"

namespace tegula::detail::passes::padding {

/// Whether this is the border of a load at an offset, and still lies along one axis.
bool is_tap(const Masks& masks, const Gap& gap);
bool has_edge_along(const Masks& masks, const Gaps& gaps, const Gap& tap);
/// The offset of the load along the border's axis.
const Linear& start_of(const Masks& masks, const Gap& tap);
/// The extreme of two of its operands that `op` gives, as `maximum(a, b)` and `where(a > b, a, b)` do.
std::optional<OpCode> extreme_given_by(const ir::Op& op, const ir::Uses& uses);

}  // namespace tegula::detail::passes::padding
