// The Vulkan loader, opened at run time, and the devices that it lists.
#pragma once

#include <string>
#include <vector>
#include <vulkan_recent.hpp>

// Vulkan's structures are meant to be left zero where they are not used.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace tegula::detail::vulkan {

// clang-format off
#define TEGULA_VULKAN_FUNCTIONS(EACH) \
  EACH(AllocateCommandBuffers) EACH(AllocateMemory) EACH(BeginCommandBuffer) EACH(BindBufferMemory) \
  EACH(CmdBindPipeline) EACH(CmdCopyBuffer) EACH(CmdDispatch) EACH(CmdFillBuffer) EACH(CmdPipelineBarrier) \
  EACH(CmdPushConstants) EACH(CmdResetQueryPool) EACH(CmdUpdateBuffer) EACH(CmdWriteTimestamp) EACH(CreateBuffer) \
  EACH(CreateCommandPool) EACH(CreateComputePipelines) EACH(CreateDevice) EACH(CreatePipelineCache) \
  EACH(CreatePipelineLayout) EACH(CreateQueryPool) EACH(CreateSemaphore) EACH(CreateShaderModule) \
  EACH(DestroyBuffer) EACH(DestroyPipeline) EACH(DestroyPipelineCache) EACH(DestroyQueryPool) \
  EACH(DestroyShaderModule) EACH(EndCommandBuffer) EACH(EnumerateDeviceExtensionProperties) \
  EACH(EnumeratePhysicalDevices) EACH(FreeMemory) EACH(GetBufferDeviceAddress) EACH(GetBufferMemoryRequirements) \
  EACH(GetDeviceQueue) EACH(GetPhysicalDeviceFeatures2) EACH(GetPhysicalDeviceMemoryProperties) \
  EACH(GetPhysicalDeviceProperties) EACH(GetPhysicalDeviceProperties2) EACH(GetPhysicalDeviceQueueFamilyProperties) \
  EACH(GetPipelineCacheData) EACH(GetQueryPoolResults) EACH(MapMemory) EACH(QueueSubmit) EACH(ResetCommandPool) \
  EACH(WaitSemaphores)
// clang-format on

struct Functions {
#define TEGULA_DECLARE(name) PFN_vk##name name = nullptr;
  TEGULA_VULKAN_FUNCTIONS(TEGULA_DECLARE)
#undef TEGULA_DECLARE
  vulkan_recent::GetCooperativeMatrixProperties GetCooperativeMatrixProperties = nullptr;  // may be null
};

struct PhysicalDevice {
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
};

struct Library {
  /// It never throws, and is never destroyed.
  static const Library& get();

  Functions vk;
  /// Discrete GPUs first and software last, and otherwise in the loader's order.
  std::vector<PhysicalDevice> devices;
  std::string why_empty;
  int generation = 0;  // of forks
};

/// Throws an Error unless the call succeeded.
void check(VkResult result, std::string_view doing);

/// Calls a function that gives a count and then a list.
template <class Item, class List>
std::vector<Item> listed(const List& list) {
  std::uint32_t count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count);
  list(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace tegula::detail::vulkan
