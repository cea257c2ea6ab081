// Writes an analysis's repairs into a function.
#pragma once

#include "passes/padding/analysis.hpp"

namespace tegula::detail::passes::padding {

/// It leaves out the repairs whose masks are unknown.
ir::Function rewrite(const ir::Function& function, const ir::Uses& uses, const Analysis& analysis);

}  // namespace tegula::detail::passes::padding
