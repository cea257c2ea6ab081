// A reduction stands its identity in for each missing element, so two identities may meet. Some functions then give
// NaN: a log-sum-exp from -infinity, or a merge of means from a count of 0.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Gives each element a flag, in the reductions whose function may not return the identity for two of them.
void guard_identities(ir::Function& function);

}  // namespace tegula::detail::passes
