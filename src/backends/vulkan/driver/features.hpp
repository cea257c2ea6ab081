// Asks a device what it offers, and opens it with the features that kernels may use.
#pragma once

#include "backends/vulkan/capabilities.hpp"
#include "backends/vulkan/driver/library.hpp"
#include "support/integers.hpp"

namespace tegula::detail::vulkan {

struct OpenedDevice {
  VkDevice device = nullptr;
  std::uint32_t family = 0, timestamp_bits = 0;
  /// Without what the probes find.
  Capabilities capabilities;
  /// Those that the compiler might use, with the better ones first.
  std::vector<MatrixShape> matrix_shapes;
  bool sets_subgroup_size = false;
  int multiprocessors = 0;
  u64 max_allocation = 0;
  std::string driver;
};

/// Throws an Error that names all that the device lacks.
OpenedDevice open_with_features(const Functions& vk, const PhysicalDevice& physical, const std::string& name);

}  // namespace tegula::detail::vulkan
