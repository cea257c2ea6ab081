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
  std::vector<TensorMapSpec> tensor_maps;
};

/// Throws an Error if the kernel's tiles do not fit the target.
GeneratedKernel generate(const ir::Function& function, const Facts& facts, Target target);

}  // namespace tegula::detail::cuda
