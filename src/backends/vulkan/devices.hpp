// The `vulkan` devices, as the rest of the library sees them. This needs none of Vulkan's headers.
#pragma once

#include "backends/vulkan/capabilities.hpp"
#include "runtime/device/backend.hpp"

namespace tegula::detail::vulkan {

class VulkanBackend : public Backend {
 public:
  bool is_gpu() const override { return true; }
  bool is_isolated() const override { return true; }

  /// Finding its matrices takes a few small kernels, so they are left out unless they are asked for.
  virtual const Capabilities& capabilities(bool with_matrices) = 0;
  /// As in "radv, Mesa 25.0".
  virtual std::string driver() const = 0;
  virtual std::shared_ptr<DeviceClock> new_clock() = 0;
  /// What Launch::explain gives.
  virtual std::string explain(const PreparedLaunch& launch) = 0;
};

int device_count();
/// Why there is no device.
std::string why_absent();
/// Whether that device runs on the CPU. Asking does not open it.
bool is_software(int ordinal);
/// Throws an Error that says what the device lacks.
VulkanBackend& open_device(int ordinal);

}  // namespace tegula::detail::vulkan
