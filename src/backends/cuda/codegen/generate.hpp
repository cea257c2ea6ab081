// Turns a kernel's IR into CUDA C++.
#pragma once

#include "backends/cuda/target.hpp"
#include "ir/ir.hpp"
#include "runtime/facts.hpp"

namespace tegula::detail::cuda {

/// A TMA descriptor that the host must encode.
struct TensorMapSpec {
  int parameter = 0;
  Shape axes;  // of the tensor, the contiguous one first
  int box_columns = 0;
  int box_rows = 0;  // the box has extent 1 on the other axes

  friend bool operator==(const TensorMapSpec&, const TensorMapSpec&) = default;
};

/// The kernel's parameters are a Grid, a FailureSlot if a check can fail, each tensor and Scalar in order, then each
/// tensor map.
struct GeneratedKernel {
  std::string source;
  std::string entry;
  int threads = 0;
  int shared_bytes = 0;
  int least_registers = 0;     // a thread must start with so many, or handing them between warps would hang
  bool is_persistent = false;  // any number of blocks will do, since each loops over programs
  int cluster_blocks = 1;      // it divides the number of programs, and must divide that of blocks
  std::vector<TensorMapSpec> tensor_maps;

  /// The fewest blocks that need no extra wave, so that waves line up with the schedule's bands.
  i64 persistent_blocks(i64 programs, i64 resident_blocks) const {
    const i64 clusters = programs / cluster_blocks;
    return cluster_blocks *
           divide_up(clusters, divide_up(clusters, std::max<i64>(resident_blocks / cluster_blocks, 1)));
  }
};

/// Throws an Error if the kernel's tiles do not fit the target.
GeneratedKernel generate(const ir::Function& function, const Facts& facts, Target target);

}  // namespace tegula::detail::cuda
