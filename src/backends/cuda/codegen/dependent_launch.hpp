// Where a kernel waits for those before it on its stream, which may still be running when it starts.
#pragma once

#include "backends/cuda/codegen/layout_inference.hpp"

namespace tegula::detail::cuda {

/// The operations of a kernel's body, in the order in which to write them, on either side of the wait.
struct Handover {
  std::vector<const ir::Op*> before;
  std::vector<const ir::Op*> after;
  /// Tensors that are used only after the wait, and whose first use is made ready before it.
  std::vector<int> touched;
};

/// Before the wait, a kernel writes nothing and reads only inputs that are not late. If some are late, loads of the
/// others move ahead of it, as far as registers allow.
Handover plan_handover(const ir::Function& function, const Facts& facts, const Layouts& layouts);

/// Loads that a block begins before it waits, by running only what leads to them in its first program. Neither they
/// nor their indices, loops and branches depend on a late input.
struct HeadStart {
  std::vector<const ir::Op*> loads;
  passes::Slice slice;
  int trips = 0;  // after which it ends; with 0, it ends at the first ring that is full
};

/// Whether any operation of the slice must come after the wait.
bool needs_wait(const ir::Function& function, const Facts& facts, const passes::Slice& slice);
/// The streams with which a producer that must wait can fill its rings first.
HeadStart plan_early_streams(const ir::Function& function, const Facts& facts, const Plan& plan);
/// The threads' own loads in loops, whose first tiles they can prefetch into L2.
HeadStart plan_prefetches(const ir::Function& function, const Facts& facts, const Plan& plan);

}  // namespace tegula::detail::cuda
