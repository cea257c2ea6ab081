// Two passes that keep `where` from costing anything while it changes nothing. They work in loops with matmuls, where
// each instruction between two matmuls leaves the tensor cores idle. No value changes.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// Where a mask compares sums of iotas and scalars, tests its corners, and applies it only in tiles that it can cut.
void skip_masks(ir::Function& function);

/// Where choices share a condition that is broadcast, as one for each row is, moves them and all that only their chosen
/// values need into a shortcut. That is a branch with one condition for each result, which only a code generator reads:
/// the first arm is right everywhere, and the second, which is empty, for the elements whose condition is false.
void add_shortcuts(ir::Function& function);

inline bool is_shortcut(const ir::Function& function, const ir::Op& branch) {
  return !function.type(branch.operands[0]).is_scalar();
}

/// Calls `visit` on the body of each loop that has a matmul directly in it.
template <class Visit>
void for_each_loop_with_products(ir::Region& region, const Visit& visit) {
  for (ir::Op& op : region.ops) {
    for (ir::Region& inner : op.regions) for_each_loop_with_products(inner, visit);
    const auto multiplies = [](const ir::Op& inner) { return inner.code == OpCode::mma; };
    if (op.code == OpCode::loop && std::any_of(op.regions[0].ops.begin(), op.regions[0].ops.end(), multiplies))
      visit(op.regions[0]);
  }
}

}  // namespace tegula::detail::passes
