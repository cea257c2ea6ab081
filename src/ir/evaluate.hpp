// The definition of Tegula's arithmetic, one element at a time. Constant folding and the interpreter share it.
#pragma once

#include <array>
#include <tegula/detail/opcode.hpp>

#include "ir/number.hpp"

namespace tegula::detail::ir {

/// Applies an element-wise operation. `from` is the type of its last operand, and `to` that of its result.
Bits evaluate(OpCode code, DType from, DType to, const std::array<Bits, 3>& operands);

/// The value that leaves the other operand of a reduction's combiner unchanged.
Bits identity_of(OpCode combiner, DType dtype);

/// How many times a loop runs.
u64 trip_count(i64 begin, i64 end, i64 step);

}  // namespace tegula::detail::ir
