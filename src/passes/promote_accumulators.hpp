// Hopper's and Ada's tensor cores keep about 14 bits of a sum of 8-bit floats, and truncate the rest.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Has each mma of 8-bit floats start from zero, take at most 128 terms, and be added to its accumulator in f32.
/// An approximate one is left as it is.
void promote_accumulators(ir::Function& function);

/// Whether that would change the function.
bool has_accumulators_to_promote(const ir::Function& function);

}  // namespace tegula::detail::passes
