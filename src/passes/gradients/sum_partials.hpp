// The kernel that adds up a target's partial sums, in an order that is the same on every run.
#pragma once

#include "passes/gradients/ownership.hpp"

namespace tegula::detail::passes::gradients {

/// `partials` is laid out as an Ownership with these windows says. The kernel writes all of the target.
Sweep sum_partials(const ir::Function& origin, const Target& target, const std::vector<Window>& windows,
                   const Source& source, const ir::Type& partials);

}  // namespace tegula::detail::passes::gradients
