// The GPU compiler: from the tile IR to the thread IR.
#pragma once

#include <functional>

#include "gpu/remark.hpp"
#include "gpu/thread/ir.hpp"
#include "ir/specialization.hpp"

namespace tegula::detail::gpu {

struct Compiled {
  thread::Program program;
  std::vector<Remark> remarks;
};

/// Is shown the IR after each pass.
using Observer = std::function<void(std::string_view pass, const std::string& printed)>;

/// The program points into the target. Throws an Error if the kernel's tiles do not fit it.
Compiled compile(const ir::Function& function, const Specialization& specialization, const Target& target,
                 const Observer& observe = {});

}  // namespace tegula::detail::gpu
