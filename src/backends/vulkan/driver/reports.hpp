// Brings a step's failed check and printed lines back to the host.
#pragma once

#include "backends/vulkan/driver/pipelines.hpp"

namespace tegula::detail::vulkan {

/// The kernels of one step, by their nodes' numbers.
struct StepKernels {
  void add(int node, const Launch& launch, const Pipeline& pipeline);
  bool reports() const { return can_fail || prints; }

  std::map<std::uint32_t, const Pipeline*> pipelines;
  /// A failure may be read after its launch or its graph is gone.
  std::vector<std::shared_ptr<KernelState>> held;
  bool can_fail = false, prints = false;
};

class Reports {
 public:
  Reports(Gpu& gpu, Arena& pinned, BufferPlace workspace) : gpu_(gpu), pinned_(pinned), workspace_(workspace) {}

  /// Records commands that fetch the report and clear it. Once they have run, the function prints the lines, and gives
  /// the failure, if any.
  std::function<std::exception_ptr()> fetch(VkCommandBuffer commands, std::shared_ptr<const StepKernels> kernels);

 private:
  std::shared_ptr<std::byte> take_slot(std::size_t bytes);

  Gpu& gpu_;
  Arena& pinned_;
  BufferPlace workspace_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<std::byte*>> spare_slots_;  // by size
};

}  // namespace tegula::detail::vulkan
