// Turns a kernel's IR into CUDA C++.
#pragma once

#include "backends/cuda/target.hpp"
#include "gpu/compile.hpp"

namespace tegula::detail::cuda {

/// The kernel's parameters are a Grid, a FailureSlot if a check can fail, each tensor and Scalar in order, then each
/// tensor map.
struct GeneratedKernel {
  std::string source;
  std::string entry;
  int threads = 0;
  int shared_bytes = 0;
  int least_registers = 0;     // a thread must start with so many, or handing them between warps would hang
  bool is_persistent = false;  // any number of blocks will do, since each loops over programs
  /// In a persistent kernel, it divides the number of programs, and must divide that of blocks. In any other, a cluster
  /// runs one program, and its blocks lie along the grid's second axis.
  int cluster_blocks = 1;
  std::vector<gpu::thread::TensorMap> tensor_maps;
  std::vector<gpu::Remark> remarks;

  int blocks_per_program() const { return is_persistent ? 1 : cluster_blocks; }
  /// The fewest blocks that need no extra wave, so that waves line up with the schedule's bands.
  i64 persistent_blocks(i64 programs, i64 resident_blocks) const {
    const i64 clusters = programs / cluster_blocks;
    return cluster_blocks *
           divide_up(clusters, divide_up(clusters, std::max<i64>(resident_blocks / cluster_blocks, 1)));
  }
};

/// Throws an Error if the kernel's tiles do not fit the target.
GeneratedKernel generate(const ir::Function& function, const Specialization& specialization, Target target,
                         const gpu::Observer& observe = {});

/// With `force_mma_sync`, Hopper is described as if it lacked what the other cards do.
const gpu::Target& describe(Target target, bool force_mma_sync);

}  // namespace tegula::detail::cuda
