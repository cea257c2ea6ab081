// A GPU, as data. The compiler asks this description, and never which GPU it is.
#pragma once

#include <tegula/dtype.hpp>

#include "gpu/layout.hpp"

namespace tegula::detail::gpu {

/// The axes of an instruction's layouts. A is [row, depth], B is [depth, column], and the accumulator [row, column].
enum MatrixAxis : int { row_axis, column_axis, depth_axis };

struct MatrixInstruction {
  std::vector<DType> dtypes;  // of its operands, which may be mixed
  /// That issue it together. Several make a warpgroup, whose instruction is asynchronous, reads B from shared memory
  /// and A from there or from registers, and takes any multiple of `columns` up to `max_columns`.
  int warps = 1;
  int rows = 0, columns = 0, depth = 0;
  int max_columns = 0;
  /// A warpgroup can read operands that are not contiguous along K.
  bool transposes = false;
  /// Multiply-adds in one cycle of a multiprocessor, roughly.
  int rate = 0;
  /// Their registers are in the instruction's order.
  Layout a, b, accumulator;

  bool is_asynchronous() const { return warps > 1; }
};

struct Target {
  std::string name;
  int warp_size = 32;
  int max_shared_bytes = 0;  // of one block
  /// A block that needs more can keep this many further bytes in global memory, which is slower.
  int max_spilled_bytes = 0;
  int max_threads = 1024;  // of one block
  int registers = 0;       // words, in one multiprocessor
  int max_thread_registers = 0;
  std::vector<MatrixInstruction> matrix_instructions;  // the better first
  /// Its tensor cores keep fewer bits than f32 of a sum of 8-bit floats.
  bool truncates_8_bit_sums = false;

  /// Its multiply-add rounds once. Otherwise `fma` is slow, and is used only where the kernel asks for it.
  bool has_fma = true;
  /// The floats that it can add atomically.
  std::vector<DType> atomic_additions;

  /// A thread can have memory brought into L2, which can hold several times what all the registers can.
  bool prefetches = false;
  /// Threads can copy from global to shared memory without waiting, and count the copies on a barrier there.
  bool has_async_copies = false;
  /// One thread can have a whole box of a tensor copied, to or from swizzled shared memory.
  bool has_bulk_copies = false;
  /// Warps can load, or store, four 8 x 8 matrices of 16-bit elements at once.
  bool loads_matrices = false;
  bool stores_matrices = false;
  /// Warps can load a whole operand of a matrix instruction, from evenly spaced rows that are not swizzled.
  bool loads_operands = false;
  /// Warpgroups can hand registers to each other.
  bool moves_registers = false;
  /// So many blocks can form a cluster, in which they meet at barriers and write to each other's shared memory.
  int max_cluster_blocks = 1;
  /// An atomic addition of floats can take up to 16 bytes, and bf16.
  bool has_vector_atomics = false;
  /// An exact division of f32 branches, and several can share one branch.
  bool divides_in_groups = false;
  /// The 16-bit floats of which one instruction adds or multiplies a pair.
  std::vector<DType> paired_arithmetic;

  int warpgroup_size() const { return 4 * warp_size; }
};

}  // namespace tegula::detail::gpu
