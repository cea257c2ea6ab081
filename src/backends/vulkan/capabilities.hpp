// What a Vulkan device can do, as far as its kernels depend on it, and the compiler's target that follows.
#pragma once

#include <array>

#include "gpu/target.hpp"

namespace tegula::detail::vulkan {

struct FloatControls {
  // Which execution modes the driver takes.
  bool can_round_to_even = false, can_keep_special_values = false, can_keep_subnormals = false;
  // What a probe has seen with those modes, since Vulkan promises none of it.
  bool keeps_subnormals = false;
  bool is_fused = false;      // Fma rounds once
  bool orders_zeros = false;  // FMin and FMax put -0 below +0
};

/// One combination of VK_KHR_cooperative_matrix.
struct MatrixShape {
  DType dtype = DType::f16;
  int rows = 0, columns = 0, depth = 0;

  DType accumulator() const { return size_of(dtype) == 2 ? DType::f32 : dtype == DType::i8 ? DType::i32 : DType::u32; }
  /// The rows and columns of A, B or the accumulator, which SPIR-V numbers from 0 to 2.
  std::array<int, 2> extents(int use) const { return {use == 1 ? depth : rows, use == 0 ? depth : columns}; }
};

struct Capabilities {
  std::string name = "vulkan";
  int subgroup_size = 32;
  int shared_bytes = 32 << 10;
  int max_threads = 1024;
  int push_constant_bytes = 128;
  bool has_f16 = false, has_f64 = false;
  bool has_64_bit_atomics = false, adds_f32_atomically = false;
  /// Shared memory can be seen as elements of several widths.
  bool aliases_shared_memory = false;
  /// A subgroup can be made to reconverge where the rest of its workgroup does not.
  bool reconverges = false;
  /// Mesa's llvmpipe leaves every loop at once, when an invocation's loops have run 65,535 times in all.
  bool cuts_loops = false;
  /// A probe has seen its own conversion to bf16 round to nearest even.
  bool rounds_to_bf16 = false;
  FloatControls f16, f32, f64;
  std::vector<gpu::MatrixInstruction> matrices;

  const FloatControls& controls(DType dtype) const {
    return dtype == DType::f64 ? f64 : dtype == DType::f32 ? f32 : f16;
  }
};

/// For each lane, the row and column of each component that it holds of a cooperative matrix.
using MatrixHolding = std::vector<std::vector<std::array<int, 2>>>;

/// The instruction whose A, B and accumulator are held so. Nothing if a Layout cannot describe one of them.
std::optional<gpu::MatrixInstruction> instruction_of(const MatrixShape& shape,
                                                     const std::array<MatrixHolding, 3>& holdings);

gpu::Target describe(const Capabilities& capabilities);

}  // namespace tegula::detail::vulkan
