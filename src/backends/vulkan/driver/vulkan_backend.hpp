// The back end of a `vulkan` device. A task's stream is the command buffer that is being recorded.
#pragma once

#include "backends/vulkan/devices.hpp"
#include "backends/vulkan/driver/reports.hpp"

namespace tegula::detail::vulkan {

class DriverBackend final : public VulkanBackend {
 public:
  explicit DriverBackend(int ordinal);

  std::string name() const override { return gpu_.capabilities.name; }
  std::string description() const override;
  std::string driver() const override { return gpu_.driver; }
  int multiprocessors() const override { return gpu_.multiprocessors; }
  const Capabilities& capabilities(bool with_matrices) override { return pipelines_.capabilities(with_matrices); }
  std::shared_ptr<DeviceClock> new_clock() override;
  std::string explain(const PreparedLaunch& launch) override { return pipelines_.explain(launch); }
  MemoryPool& pool() override { return pool_; }
  MemoryPool& pinned_pool() override { return pinned_pool_; }

  StepHandle launch(const Launch& launch, const BoundLaunch& bound, const Placement& placement) override;
  StepHandle perform(const Task& task, const Placement& placement) override;
  std::unique_ptr<Executable> instantiate(const std::shared_ptr<const Recording>& recording,
                                          const std::shared_ptr<const Bindings>& bindings) override;

  void copy(std::byte* to, const std::byte* from, std::size_t bytes, void* stream) override;
  bool can_fill(int element_size, u64 bits) const override {
    return element_size <= 4 || bits >> 32 == (bits & UINT32_MAX);
  }
  void fill(std::byte* to, int element_size, u64 bits, std::size_t count, void* stream) override;

  QueueCounts queue_counts() const override { return {1, 1}; }
  Queue* new_queue() override;

  Gpu& gpu() { return gpu_; }
  void record(VkCommandBuffer commands, const Launch& launch, const BoundLaunch& bound, int node, StepKernels& kernels);
  void record(VkCommandBuffer commands, const Task& task);
  /// Submits commands that have been ended, as one step. `kernels` may be null if none of them reports.
  StepHandle submit(std::vector<Commands> parts, std::span<const Claim> claims,
                    const std::shared_ptr<const StepKernels>& kernels, const Placement& placement);

 private:
  BufferPlace place_of(const std::byte* address, std::size_t bytes);
  std::byte* spill_space();
  u64 value_of(const Input& input, const BoundLaunch& launch);

  Gpu gpu_;
  Arena memory_, pinned_memory_;
  MemoryPool pool_, pinned_pool_;
  std::byte* const workspace_;
  const BufferPlace workspace_place_;
  Reports reports_;
  Pipelines pipelines_;
  OnceMap<std::byte*> spill_space_;
};

}  // namespace tegula::detail::vulkan
