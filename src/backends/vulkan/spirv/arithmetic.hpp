// The language's arithmetic, from what Vulkan promises. Only its sums and products are correctly rounded, and its maths
// functions are too rough, or missing for f64.
#pragma once

#include <tegula/detail/opcode.hpp>

#include "backends/vulkan/spirv/module.hpp"

namespace tegula::detail::vulkan {

// arithmetic.cpp
/// A narrow integer is held extended to 32 bits, and a narrow float as its bits.
DType held_as(DType dtype);
/// A u32 or a u64, and back from one that may have further bits set.
Value bits_of(Value value);
Value from_bits(Value bits, DType dtype);
Value converted(Value value, DType from, DType to);
/// Two f32s as narrow floats in one word, by the driver's own conversion.
Value natively_narrowed(Value low, Value high, DType to);
Value narrowed_pair(Value low, Value high, DType to);
/// Any element-wise operation but a select, a cast or a bitcast, on operands of `dtype`.
Value computed(OpCode code, DType dtype, const Values& operands, bool is_approximate);
/// An i32.
Value leading_zeros(Value word);

// exact.cpp: correctly rounded, for f32 and f64.
Value exact_quotient(Value a, Value b);
Value exact_root(Value x);
Value exact_remainder(Value a, Value b);
/// Unless the device fuses it, it needs f64.
Value exact_fma(Value a, Value b, Value c);

/// A magnitude as `mantissa` times 2^`exponent`. The mantissa's leading one is where a normal number's is implied.
struct Parts {
  Value mantissa, exponent;
};
Parts parts_of(Value x);
/// The low and the high half of the product of two u64.
std::array<Value, 2> wide_product(Value a, Value b);
Value magnitude(Value x);
Value is_nan(Value x);
Value has_sign(Value x);
/// `x`, negated if `sign` has its sign bit set.
Value times_sign(Value x, Value sign);

// maths.cpp: to within 5 units in the last place.
Value maths_function(OpCode code, const Values& operands);
Value approximate_function(OpCode code, const Values& operands);

}  // namespace tegula::detail::vulkan
