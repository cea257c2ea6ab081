// A kernel compiled for one GPU architecture, by either generator.
#pragma once

#include "backends/cuda/generate.hpp"
#include "backends/tileir/inputs.hpp"

namespace tegula::detail {

/// All that the host must know to launch it.
struct KernelInterface {
  Generator generator = Generator::own;
  /// Without its source. A Tile IR kernel has one thread and no shared memory here: the driver reads the real figures
  /// from the cubin.
  cuda::GeneratedKernel generated;
  std::vector<tileir::Input> inputs;  // of a Tile IR kernel
  int occupancy = 0;                  // of a persistent one, or 0 for as many blocks as can be numbered
  bool can_fail = false;
  /// Only the name and the checks, which a failure's record counts in.
  ir::Function wording;
};

struct GpuCode : KernelInterface {
  std::string cubin;

  /// The major version of the CUDA that compiled it.
  int cuda_version() const;
};

/// Through the caches. `specialization` name the generator.
GpuCode compile_for_gpu(const ir::Function& function, const Specialization& specialization, cuda::Target target);

/// Why NVRTC or tileiras cannot make code for that card under this machine's driver, if it cannot.
std::optional<std::string> why_no_compiler(Generator generator, std::optional<cuda::Target> target = std::nullopt);

}  // namespace tegula::detail
