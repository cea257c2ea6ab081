// The derivatives of the element-wise operations.
#pragma once

#include "ir/op_writer.hpp"

namespace tegula::detail::ir {

/// `factor` times the partial derivative of an element-wise `op` by one of its operands. That operand and the result
/// are floats, and `factor` has their shape. Nothing is returned if the operation has no rule.
std::optional<Value> times_partial(OpWriter& write, const Op& op, int operand, Value factor);

}  // namespace tegula::detail::ir
