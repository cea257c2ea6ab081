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

}  // namespace tegula::detail::cuda
