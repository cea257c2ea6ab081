// A stand-in for a GPU on which launches go through the GPU compiler, whose output is then interpreted.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tegula/tegula.hpp>

#include "backends/vulkan/capabilities.hpp"
#include "gpu/thread/ir.hpp"

namespace tests::threads {

/// `target` is as in "sm_90", or the name of a Vulkan card. For sm_90, half
/// of all kernels are compiled as if earlier ones could still be writing some of their inputs.
tegula::Device device(const std::string& target);

/// "wave32" and "wave64" are like AMD's cards, with subgroups of that size, and "warp32" is like NVIDIA's.
tegula::detail::vulkan::Capabilities vulkan_card(const std::string& name);

/// Compiles a launch of tensors in host memory, lets `change` plant a fault, and interprets the result.
void run_changed(const tegula::Launch& launch, const std::string& target, std::uint64_t seed,
                 const std::function<void(tegula::detail::gpu::thread::Program&)>& change);

/// For each way in which the compiler can lower something, how many of the kernels that were run have it.
std::map<std::string, int>& lowerings_reached();

}  // namespace tests::threads
