// Tells a kernel's author how it was compiled.
#pragma once

#include "backends/cuda/generate.hpp"

namespace tegula::detail::cuda {

std::string explain(const ir::Function& function, const GeneratedKernel& kernel, const KernelResources& used,
                    Target target);

}  // namespace tegula::detail::cuda
