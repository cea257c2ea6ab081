// Moves arithmetic on narrow floats into f32, for back ends that compute that way.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Afterwards the only element-wise operations on a narrow float are select, bitcast, PTX, and casts to and from f32.
/// No value changes, since that is how narrow arithmetic is defined.
void widen_narrow_floats(ir::Function& function);

/// Casts the operands of each matmul to its accumulator's type, except bf16 if that is to be kept.
void widen_matmul_operands(ir::Function& function, bool keeps_bf16);

}  // namespace tegula::detail::passes
