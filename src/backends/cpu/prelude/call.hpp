// What the library and generated code pass to each other. Both compile this text, so it includes nothing.
#pragma once

namespace tegula::detail::cpu {

using Index = __INT64_TYPE__;
using Word = __UINT64_TYPE__;

/// accumulators += a @ b. Strides count elements, and `accumulators` is dense and row-major.
struct Matmul {
  Index rows, columns, depth;
  const void* a;
  Index a_row_stride, a_depth_stride;
  const void* b;
  Index b_depth_stride, b_column_stride;
  void* accumulators;
  bool starts_at_zero;  // whatever `accumulators` holds
  bool b_moves_on;      // through its tensor, with each iteration of a loop
  void* workspace;
};

/// A matmul packs this much of its second operand at a time. A step is one element, or a pair of bf16.
inline constexpr Index packed_steps = 256;
inline constexpr Index packed_row_bytes = 2048;

struct Operand {
  void* data;
  const Index* extents;
  const Index* strides;
  Word number;           // of a Scalar
  bool is_beyond_cache;  // so large that its first lines have left the cache before its last are reached
};

/// A stored tile that waits in scratch memory, for this thread's next program to write out as it computes.
struct Backlog {
  char* to;
  const char* from;
  Index bytes;  // whole cache lines
};

/// One program's view of its launch. What is rare is left to the library, which keeps generated code quick to compile.
struct Call {
  const Operand* operands;
  const Index* grid;
  const Index* position;
  char* scratch;
  void (*const* matmuls)(const Matmul*);
  /// Moves a tile that is not wholly inside, between its tensor and scratch memory.
  void (*move_edge)(Call* call, int access, const Index* indices, void* tile);
  void (*fail)(Call* call, int check, Index index, Index count);
  void (*print)(Call* call, int statement, Index lane, Word bits);
  /// Moves the least `count` of `length` unsigned keys of so many bytes to their front, in order.
  void (*sort)(void* keys, int bytes, Index length, Index count);
  Backlog backlog{};
};

}  // namespace tegula::detail::cpu
