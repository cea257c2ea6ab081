// What stencils have in common, whether the host has unrolled their taps or a loop walks them.
#pragma once

#include "passes/padding/analysis.hpp"

namespace tegula::detail::passes::padding {

/// Whether this is the border of a load at an offset, and still lies along one axis.
bool is_tap(const Masks& masks, const Gap& gap);
bool has_edge_along(const Masks& masks, const Gaps& gaps, const Gap& tap);
/// A tap that looks back still has data past the tensor's end. Those results belong to a full convolution, but not to
/// one that keeps the tensor's size.
Gap tail_of(Masks& masks, const Gap& tap, const Linear& start);
/// The extreme of two of its operands that `op` gives, as `maximum(a, b)` and `where(a > b, a, b)` do.
std::optional<OpCode> extreme_given_by(const ir::Op& op, const ir::Uses& uses);

}  // namespace tegula::detail::passes::padding
