// Devices reach a narrow float by way of f32, which would round an f64 or a large integer twice.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Has each such cast round to odd on its way to f32. The second rounding then gives what a single one would.
void round_once(ir::Function& function);

}  // namespace tegula::detail::passes
