// Tells a kernel's author how it was compiled.
#pragma once

#include "backends/cuda/generate.hpp"

namespace tegula::detail::cuda {

/// The line for a missed speed-up.
std::string missed(std::string_view reason, std::string_view remedy);
/// A line for each remark, in the order of the source.
std::string list_remarks(std::vector<gpu::Remark> remarks);

std::string explain(const ir::Function& function, const GeneratedKernel& kernel, const KernelResources& used,
                    Target target);

}  // namespace tegula::detail::cuda
