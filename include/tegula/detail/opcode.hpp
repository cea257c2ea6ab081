// The names of the IR's operations. src/ir/op_table.cpp describes each, in this order.
#pragma once

#include <cstdint>

namespace tegula::detail {

// clang-format off
enum class OpCode : std::uint8_t {
  // Sources
  constant, argument, program_id, extent, tile_count, iota,
  // Element-wise
  add, subtract, multiply, divide, remainder, floor_div, ceil_div, minimum, maximum, negate, abs,
  bit_and, bit_or, bit_xor, bit_not, shift_left, shift_right,
  equal, not_equal, less, less_equal, select, cast, bitcast,
  fma, pow, atan2, exp, exp2, log, log2, sqrt, rsqrt, sin, cos, tan, asin, acos, atan,
  sinh, cosh, tanh, asinh, acosh, atanh, erf, floor, ceil,
  // Whole tiles
  broadcast, reshape, permute, reduce, mma,
  // Memory and checks
  load, store, check_index, check,
  // Control flow
  loop, branch,
};
// clang-format on

}  // namespace tegula::detail
