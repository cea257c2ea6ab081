// Runs a kernel's C++ and returns the IR that it recorded.
#pragma once

#include "trace/transcript.hpp"

namespace tegula::detail::trace {

struct Trace {
  ir::Function function;
  Transcript transcript;
};

/// `signature` has the name and parameters, and no body. The IR is verified. Throws an Error if it would depend on how
/// often the host runs a loop's body, or on which arm of a branch.
Trace trace_kernel(const ir::Function& signature, const KernelBody& body, bool is_for_gradients = false);

/// Runs the C++ once more. Throws an Error unless it does what the transcript says.
void retrace(const ir::Function& signature, const KernelBody& body, const Transcript& transcript,
             const Route& route = {});

}  // namespace tegula::detail::trace
