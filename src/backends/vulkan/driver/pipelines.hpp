// Compiles kernels for a device, and keeps their pipelines, in memory and on disk.
#pragma once

#include "backends/vulkan/driver/arena.hpp"
#include "backends/vulkan/spirv/kernel.hpp"
#include "runtime/launch/launch_plan.hpp"
#include "support/once_map.hpp"

namespace tegula::detail::vulkan {

struct Pipeline {
  VkPipeline handle = nullptr;
  SpirvKernel kernel;  // without its code
  const ir::Function* function = nullptr;
  bool can_fail = false;
};

class Pipelines {
 public:
  /// It probes the device's arithmetic.
  Pipelines(Gpu& gpu, Arena& memory, Arena& pinned);

  /// Every pipeline's: push constants, and no descriptors.
  VkPipelineLayout layout() const { return layout_; }
  const Capabilities& capabilities(bool with_matrices);
  /// It lives as long as the kernel.
  const Pipeline& of(const BoundLaunch& launch);
  std::string explain(const PreparedLaunch& launch);

 private:
  const Capabilities& capabilities_for(const ir::Function& function);
  Pipeline compile(const PreparedLaunch& launch);
  VkPipeline create(const std::vector<std::uint32_t>& code, VkPipelineCache cache, const std::string& doing);
  VkPipeline create_through_disk(const std::vector<std::uint32_t>& code, const std::string& key,
                                 const std::string& name);
  void run_probe(const std::vector<std::uint32_t>& code, std::vector<std::uint32_t>& words);

  Gpu& gpu_;
  Arena& memory_;
  Arena& pinned_;
  VkPipelineLayout layout_ = nullptr;
  Capabilities plain_;
  OnceMap<Capabilities> with_matrices_;
  OnceMap<VkPipeline> handles_;
};

}  // namespace tegula::detail::vulkan
