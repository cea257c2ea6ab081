// Moves arithmetic on narrow floats into f32, for back ends that compute that way.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Afterwards the only element-wise operations on a narrow float are select, bitcast, PTX, and casts to and from f32.
/// No value changes, since that is how narrow arithmetic is defined.
void widen_narrow_floats(ir::Function& function);

}  // namespace tegula::detail::passes
