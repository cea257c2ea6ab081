// Which operations and values some chosen operations depend on.
#pragma once

#include <functional>
#include <unordered_set>

#include "ir/ir.hpp"

namespace tegula::detail::passes {

struct Slice {
  std::unordered_set<const ir::Op*> ops;
  std::vector<bool> values;

  bool has(const ir::Op& op) const { return ops.contains(&op); }
  bool has(ir::Value value) const { return values[value]; }
};

/// The roots, the loops and branches around them, and all that feeds either. Of a loop's carried values it takes only
/// those that are needed; a carried value's argument and result are in it together or not at all.
Slice backward_slice(const ir::Function& function, const std::function<bool(const ir::Op&)>& is_root);
/// The same, for all that these values need.
Slice backward_slice(const ir::Function& function, const std::vector<ir::Value>& roots);

/// A bit for each Scalar parameter that the slice reads.
std::uint32_t scalars_in(const Slice& slice);

/// Whether the operation must run though nothing uses its results.
bool has_effect(const ir::Function& function, const ir::Op& op);
/// Removes all that is not in the roots' slice.
void keep_slice(ir::Function& function, const std::function<bool(const ir::Op&)>& is_root);
/// Removes all that no write, statement or check that can fail depends on.
void remove_dead_code(ir::Function& function);

}  // namespace tegula::detail::passes
