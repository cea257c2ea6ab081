// A place where tensors live and kernels run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tegula {
class Device;

namespace detail {
class Backend;

/// What compiles a GPU's kernels.
enum class Generator : std::uint8_t { own, tile_ir };
Generator generator_of(Device device);
}  // namespace detail

/// Of one device's memory pool. Sizes are in bytes, as the pool has rounded them.
struct MemoryStats {
  std::size_t in_use = 0;  // by tensors
  std::size_t cached = 0;  // freed, and kept for reuse
  std::size_t peak = 0;    // of `in_use`
  std::size_t limit = SIZE_MAX;
  std::size_t allocations = 0;  // how many blocks tensors have taken
  std::size_t reuses = 0;       // how many of those came from the cache
};

/// A cheap, copyable handle. Devices last as long as the process, and any thread may use them.
class Device {
 public:
  /// The device that TEGULA_DEVICE names; without it, the first supported GPU through CUDA, then through Vulkan,
  /// or else the CPU. From sm_100 to sm_110 it is `tileir` if there is an assembler.
  static Device best();
  /// An NVIDIA GPU, through Tegula's own code generator.
  static Device cuda(int ordinal = 0);
  /// The same GPU, through NVIDIA's Tile IR. The two share memory and streams, and their tensors may be mixed: a
  /// launch is compiled for the device of its first.
  static Device tileir(int ordinal = 0);
  /// Any GPU, through Vulkan. Discrete GPUs are numbered first, and software drivers last.
  static Device vulkan(int ordinal = 0);
  /// The CPU, through the system's C++ compiler and a pool of threads.
  static Device cpu();
  /// The reference interpreter, which runs on the CPU.
  static Device check();
  /// A device by the spelling that TEGULA_DEVICE takes: "cuda", "tileir" or "vulkan", each with an optional ":N", or
  /// "cpu" or "check".
  static Device named(std::string_view name);
  /// How many NVIDIA GPUs the driver sees; 0 without a driver.
  static int cuda_count();
  /// How many devices Vulkan has, software drivers included; 0 without a loader.
  static int vulkan_count();

  /// As in "cuda:0".
  std::string name() const;
  /// The hardware, as in "NVIDIA H100 80GB HBM3".
  std::string description() const;
  bool is_gpu() const;
  /// A GPU's multiprocessors or the CPU's threads; 0 for `check`. It is 32 if a Vulkan driver does not say.
  int multiprocessors() const;
  /// As in the name of a CUDA target, 90 for sm_90; 0 for any other device.
  int compute_capability() const;

  /// Waits for all its work, and throws the first failure of it that has not been thrown yet.
  void synchronize() const;
  /// Whether a kernel may start while those before it are ending, on sm_90 and later. It is on at first, and changes
  /// no result. A graph keeps the setting that it was captured with.
  void set_dependent_launch(bool is_on) const;

  MemoryStats memory_stats() const;
  /// Bounds `in_use + cached`. Past it, an allocation is an error.
  void set_memory_limit(std::size_t bytes) const;
  /// Gives cached memory back to the system, after waiting for the work that last used it.
  void release_cached_memory() const;

  friend bool operator==(Device, Device) = default;

 private:
  friend class detail::Backend;
  friend detail::Generator detail::generator_of(Device device);
  Device(detail::Backend& backend, detail::Generator generator) : backend_(&backend), generator_(generator) {}
  detail::Backend* backend_;
  detail::Generator generator_;
};

inline detail::Generator detail::generator_of(Device device) { return device.generator_; }

}  // namespace tegula
