// Folds constants, and merges operations that compute the same value.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Every result keeps its exact bits, and every check that could fail stays.
void simplify(ir::Function& function);

}  // namespace tegula::detail::passes
