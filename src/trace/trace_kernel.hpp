// Runs a kernel's C++ and returns the IR that it recorded.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::trace {

/// With `twice`, each loop body runs an extra time first, unrecorded. That changes the IR only if the body changes
/// host state, which would be a mistake.
enum class LoopPasses : std::uint8_t { once, twice };

/// `signature` has the name and parameters, and no body. The result is verified.
ir::Function trace_kernel(const ir::Function& signature, const KernelBody& body, LoopPasses passes);

}  // namespace tegula::detail::trace
