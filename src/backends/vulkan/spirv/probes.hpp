// Small kernels that find out what Vulkan leaves to each driver.
#pragma once

#include <functional>

#include "backends/vulkan/capabilities.hpp"

namespace tegula::detail::vulkan {

/// Runs one subgroup of the module, with the address of `memory` as its first two push constants, and waits for it.
using RunProbe = std::function<void(const std::vector<std::uint32_t>& code, std::vector<std::uint32_t>& memory)>;

/// Fills in what the device's float controls say that a probe has seen.
void probe_arithmetic(Capabilities& device, const RunProbe& run);

/// For a device that has the type bf16: whether it converts to that as Tegula does.
bool probe_bf16(const Capabilities& device, const RunProbe& run);

/// Finds which lane holds each element of the shape's matrices. Nothing if the compiler cannot describe that.
std::optional<gpu::MatrixInstruction> probe_matrices(const Capabilities& device, const MatrixShape& shape,
                                                     const RunProbe& run);

}  // namespace tegula::detail::vulkan
