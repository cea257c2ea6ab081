// A kernel compiled for one GPU architecture, by either generator.
#pragma once

#include "backends/cuda/generate.hpp"
#include "backends/tileir/inputs.hpp"

namespace tegula::detail {

/// Everything that the host needs to launch a kernel.
struct KernelInterface {
  Generator generator = Generator::own;
  /// Its source is cleared. A Tile IR kernel has one thread and no shared memory here, since the driver reads the real
  /// figures from the cubin.
  cuda::GeneratedKernel generated;
  std::vector<tileir::Input> inputs;  // of a Tile IR kernel
  int occupancy = 0;                  // of a persistent Tile IR kernel; 0 for the largest possible grid
  bool can_fail = false;
  /// Only what names the kernel, and its checks, which a failure's record indexes.
  ir::Function check_info;

  void name_failures_after(const ir::Function& function) {
    check_info.name = function.name, check_info.prepares = function.prepares;
  }
};

struct GpuCode : KernelInterface {
  std::string cubin;

  /// The major version of the CUDA that compiled it.
  int cuda_version() const;
};

/// Compiles with the generator that `specialization` names, through the caches.
GpuCode compile_for_gpu(const ir::Function& function, const Specialization& specialization, cuda::Target target);

/// The reason why NVRTC or tileiras cannot compile for that card under this driver; nothing if it can.
std::optional<std::string> why_no_compiler(Generator generator, std::optional<cuda::Target> target = std::nullopt);

}  // namespace tegula::detail
