// A place where tensors live and kernels run.
#pragma once

#include <string>
#include <string_view>

namespace tegula {
namespace detail {
class Backend;
}

/// A cheap, copyable handle. Devices last as long as the process, and any thread may use them.
class Device {
 public:
  /// The device that TEGULA_DEVICE names; without it, the first supported GPU, or else the CPU.
  static Device best();
  /// An NVIDIA GPU, through Tegula's own code generator.
  static Device cuda(int ordinal = 0);
  /// The reference interpreter, which runs on the CPU.
  static Device check();
  /// A device by the spelling that TEGULA_DEVICE takes: "cuda", "cuda:N", "cpu" or "check".
  static Device named(std::string_view name);
  /// How many NVIDIA GPUs the driver sees; 0 without a driver.
  static int cuda_count();

  /// As in "cuda:0".
  std::string name() const;
  /// The hardware, as in "NVIDIA H100 80GB HBM3".
  std::string description() const;
  bool is_gpu() const;

  friend bool operator==(Device, Device) = default;

 private:
  friend class detail::Backend;
  explicit Device(detail::Backend& backend) : backend_(&backend) {}
  detail::Backend* backend_;
};

}  // namespace tegula
