// The `vulkan` devices of a build without Vulkan's headers.
#include "backends/vulkan/devices.hpp"

#include "support/text.hpp"

namespace tegula::detail::vulkan {

int device_count() { return 0; }

std::string why_absent() {
  return "this Tegula was built without Vulkan, as the Python package always is; for C++, install libvulkan-dev and "
         "spirv-headers, and build it again with TEGULA_VULKAN on";
}

bool is_software(int /*ordinal*/) { return false; }

VulkanBackend& open_device(int ordinal) { fail("cannot use vulkan:{}: {}", ordinal, why_absent()); }

}  // namespace tegula::detail::vulkan
