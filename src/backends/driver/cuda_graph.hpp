// Turns a recording into a CUDA graph.
#pragma once

#include "backends/driver/cuda_backend.hpp"

namespace tegula::detail::cuda {

std::unique_ptr<Executable> build_graph(CudaBackend& backend, const std::shared_ptr<const Recording>& recording,
                                        const std::shared_ptr<const Bindings>& bindings);

}  // namespace tegula::detail::cuda
