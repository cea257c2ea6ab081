// The names of the IR's operations, which src/ir/op_table.cpp describes in this order, and of their variants.
#pragma once

#include <cstdint>

namespace tegula::unsafe {

/// As in C++, between programs. A `weak` access is not atomic, and races with any other that writes.
enum class Order : std::uint8_t { weak, relaxed, acquire, release, acq_rel };
/// With whom an access is atomic and ordered: this program alone, all on the GPU, or the host and other GPUs too.
enum class Scope : std::uint8_t { program, device, system };

}  // namespace tegula::unsafe

namespace tegula {

enum class Rounding : std::uint8_t { nearest_even, toward_zero, down, up };

}  // namespace tegula

namespace tegula::detail {

// clang-format off
enum class OpCode : std::uint8_t {
  // Sources
  constant, argument, program_id, grid_extent, extent, tile_count, address, stride, segment, iota,
  // Element-wise
  add, subtract, multiply, divide, remainder, floor_divide, ceil_divide, minimum, maximum, negate, abs,
  bit_and, bit_or, bit_xor, bit_not, shift_left, shift_right, popcount, countl_zero,
  equal, not_equal, less, less_equal, select, cast, bitcast,
  fma, pow, atan2, exp, exp2, log, log2, sqrt, rsqrt, sin, cos, tan, asin, acos, atan,
  sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, log1p, expm1, floor, ceil, rint, inline_ptx,
  // Whole tiles
  broadcast, reshape, permute, extract, concatenate, reduce, scan, mma, mma_scaled, pack, unpack, take, sort, bincount,
  // Memory, checks and output
  load, store, gather, scatter, atomic, check_index, check_elements, check, assume, print,
  // Control flow
  loop, branch,
  // Never traced
  extended,
};
// clang-format on

enum class AtomicKind : std::uint8_t { add, min, max, bit_and, bit_or, bit_xor, exchange, compare_exchange };

/// What is known of a program's piece of a ragged partition: its segment's number, its own start, and the segment's
/// ends.
enum class SegmentField : std::uint8_t { index, start, begin, end };

/// What the indices of a load or store count.
enum class Addressing : std::uint8_t {
  tile,       // tiles, each under a bounds check
  element,    // elements; whatever lies outside is masked
  unchecked,  // tiles that the user promises lie wholly inside
};

}  // namespace tegula::detail
