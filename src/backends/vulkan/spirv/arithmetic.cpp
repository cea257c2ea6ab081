// Integers, conversions and the basic operations on floats.
#include "backends/vulkan/spirv/arithmetic.hpp"

#include <cmath>

#include "ir/op_table.hpp"

namespace tegula::detail::vulkan {
namespace {

/// Of f16 and the one-byte floats that have a sign.
struct SmallFormat {
  explicit SmallFormat(DType dtype)
      : mantissa(ir::mantissa_bits(dtype)),
        bias(1 - ir::least_exponent(dtype)),
        sign_bit(ir::packed_bits(dtype) - 1),
        first_special((1 << sign_bit) - (dtype == DType::e2m1   ? 0
                                         : dtype == DType::e4m3 ? 1
                                                                : 1 << mantissa)) {}

  int mantissa, bias, sign_bit, first_special;
};

bool converts_f16(const Capabilities& device) {
  return device.has_f16 && device.f16.can_round_to_even && device.f16.can_keep_subnormals &&
         device.f16.can_keep_special_values;
}

Value widened(Value bits, DType dtype) {
  Module& module = *bits.module;
  if (dtype == DType::bf16) return (bits << 16).as(DType::f32);
  if (dtype == DType::tf32) return (bits & 0xffffe000).as(DType::f32);
  // 2^-127 and NaN both need the first bit of the fraction.
  if (dtype == DType::e8m0)
    return (bits << 23 | select(((bits + 1) & 0xff) < 2, bits.like(0x400000), bits.like(0))).as(DType::f32);
  if (dtype == DType::e5m2) return widened(bits << 8, DType::f16);
  if (dtype == DType::f16 && converts_f16(module.device))
    return module.compute(spv::OpBitcast, DType::f16, {bits.to(DType::u16).id}).to(DType::f32);
  const SmallFormat format(dtype);
  const Value code = bits & ((1 << format.sign_bit) - 1), moved = code << (23 - format.mantissa);
  const Value subnormal = code.to(DType::f32) * std::ldexp(1, 1 - format.bias - format.mantissa);
  const Value finite =
      select(code < (1 << format.mantissa), subnormal.as(DType::u32), moved + ((127 - format.bias) << 23));
  return (select(code < format.first_special, finite, moved | 0x7f800000) | (bits >> format.sign_bit << 31))
      .as(DType::f32);
}

/// To nearest even.
Value without_low_bits(Value bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

Value narrowed(Value x, DType dtype) {
  Module& module = *x.module;
  const Value bits = x.as(DType::u32);
  if (dtype == DType::bf16) return select(is_nan(x), bits.like(0x7fff), without_low_bits(bits, 16));
  if (dtype == DType::tf32) return select(is_nan(x), bits.like(0x7fffe000), without_low_bits(bits, 13) << 13);
  // The zero keeps a driver from dropping this conversion, if the result is widened again.
  if (dtype == DType::f16 && converts_f16(module.device))
    return module.compute(spv::OpBitcast, DType::u16, {x.to(DType::f16).id}).to(DType::u32) | module.hidden_zero();
  const Value size = bits & 0x7fffffff;
  if (dtype == DType::e8m0)
    return select(is_nan(x), bits.like(0xff),
                  select(size < 0x600000, bits.like(0), lesser((size + 0x400000) >> 23, bits.like(0xfe))));
  const SmallFormat format(dtype);
  const Value normal = without_low_bits(size, 23 - format.mantissa) - ((127 - format.bias) << format.mantissa);
  // Adding a number whose last place is one step rounds to whole steps.
  const Value steps = (size.as(DType::f32) + std::ldexp(1, 24 - format.bias - format.mantissa)).as(DType::u32) & 0xffff;
  const Value code = lesser(select(size < ((128 - format.bias) << 23), steps, normal),
                            bits.like(format.first_special - (dtype == DType::f16 ? 0 : 1)));
  return select(is_nan(x), bits.like(dtype == DType::e2m1 ? 0 : (1 << format.sign_bit) - 1),
                code | (bits >> 31 << format.sign_bit));
}

Value saturated(Value x, DType dtype) {
  const Value zero = x.module->constant(held_as(dtype), 0);
  const auto lowest = static_cast<double>(ir::lowest_integer(dtype)),
             past = static_cast<double>(ir::highest_integer(dtype) + 1);
  const Value inside = select((lowest < x) & (x < past), x, x.like(0)).to(zero.dtype);
  return select(past <= x, zero.with_bits(static_cast<u64>(ir::highest_integer(dtype))),
                select(x <= lowest, zero.like(lowest), inside));
}

Value count_of_ones(Value word) {
  if (word.width() == 32) return word.module->compute(spv::OpBitCount, DType::u32, {word.id});
  const auto [low, high] = halves_of(word);
  return count_of_ones(low) + count_of_ones(high);
}

/// Vulkan leaves open a zero divisor, an overflow, and a remainder of negative numbers.
Value on_division(OpCode code, Value a, Value b) {
  const bool is_signed = ir::is_signed(a.dtype);
  const Value zero = a.like(0), negates = is_signed ? b == -1 : a.module->truth(false);
  const Value divisor = select((b == 0) | negates, a.like(1), b), whole = a / divisor, rest = a - whole * divisor;
  if (code == OpCode::remainder) return rest;
  const Value quotient = select(b == 0, zero, select(negates, -a, whole));
  if (code == OpCode::divide) return quotient;
  const Value signs_differ = (a < 0) ^ (b < 0);
  return code == OpCode::floor_divide ? quotient - ((rest != 0) & signs_differ).to(a.dtype)
                                      : quotient + ((rest != 0) & !signs_differ).to(a.dtype);
}

/// Its result has yet to wrap to `dtype`.
Value on_integers(OpCode code, DType dtype, Value a, Value b) {
  const int width = 8 * size_of(dtype);
  switch (code) {
    case OpCode::add: return a + b;
    case OpCode::subtract: return a - b;
    case OpCode::multiply: return a * b;
    case OpCode::minimum: return lesser(a, b);
    case OpCode::maximum: return greater(a, b);
    case OpCode::negate: return -a;
    case OpCode::abs: return select(a < 0, -a, a);
    case OpCode::shift_left: return select(bits_of(b) < width, a << (b & (width - 1)), a.like(0));
    case OpCode::shift_right: return select(bits_of(b) < width, a >> (b & (width - 1)), a >> (a.width() - 1) >> 1);
    case OpCode::popcount: return count_of_ones(a).to(a.dtype);
    case OpCode::countl_zero: return (leading_zeros(a) - (a.width() - width)).to(a.dtype);
    default: return on_division(code, a, b);
  }
}

Value extreme_of(bool is_greatest, Value a, Value b) {
  Module& module = *a.module;
  Value chosen = module.glsl(is_greatest ? GLSLstd450FMax : GLSLstd450FMin, a.dtype, {a, b});
  if (!module.device.controls(a.dtype).orders_zeros)
    chosen = select(a == b, (is_greatest ? bits_of(a) & bits_of(b) : bits_of(a) | bits_of(b)).as(a.dtype), chosen);
  return select(is_nan(a) | is_nan(b), a.like(NAN), chosen);
}

Value on_floats(OpCode code, const Values& operands) {
  const Value a = operands.front(), b = operands.back();
  switch (code) {
    case OpCode::add: return a + b;
    case OpCode::subtract: return a - b;
    case OpCode::multiply: return a * b;
    case OpCode::divide: return exact_quotient(a, b);
    case OpCode::remainder: return exact_remainder(a, b);
    case OpCode::sqrt: return exact_root(a);
    case OpCode::fma: return exact_fma(a, operands[1], b);
    case OpCode::minimum:
    case OpCode::maximum: return extreme_of(code == OpCode::maximum, a, b);
    case OpCode::negate: return -a;
    case OpCode::abs: return magnitude(a);
    case OpCode::floor: return a.module->glsl(GLSLstd450Floor, a.dtype, {a});
    case OpCode::ceil: return a.module->glsl(GLSLstd450Ceil, a.dtype, {a});
    case OpCode::rint: return a.module->glsl(GLSLstd450RoundEven, a.dtype, {a});
    default: return maths_function(code, operands);
  }
}

}  // namespace

DType held_as(DType dtype) {
  if (ir::is_narrow(dtype)) return DType::u32;
  return !ir::is_integer(dtype) || size_of(dtype) >= 4 ? dtype : ir::is_signed(dtype) ? DType::i32 : DType::u32;
}

Value bits_of(Value value) {
  return value.dtype == DType::boolean ? value.to(DType::u32) : value.as(ir::unsigned_of_size(size_of(value.dtype)));
}

Value from_bits(Value bits, DType dtype) {
  if (dtype == DType::boolean) return (bits & 1) != 0;
  const Value word = bits_of(bits).to(size_of(dtype) == 8 ? DType::u64 : DType::u32).as(held_as(dtype));
  const int spare = word.width() - 8 * size_of(dtype);
  return spare == 0 ? word : ir::is_signed(dtype) ? word << spare >> spare : word & (UINT32_MAX >> spare);
}

Value converted(Value value, DType from, DType to) {
  if (ir::is_narrow(from)) return converted(widened(value, from), DType::f32, to);
  if (ir::is_narrow(to)) return narrowed(value.to(DType::f32), to);
  if (!ir::is_integer(to)) return value.to(to);
  return ir::is_float(from) ? saturated(value, to) : from_bits(value.to(held_as(to)), to);
}

Value natively_narrowed(Value low, Value high, DType to) {
  Module& module = *low.module;
  const auto pair_of = [&](DType dtype) { return module.declare_type(spv::OpTypeVector, {module.type(dtype), 2}); };
  const Word wide = module.add(spv::OpCompositeConstruct, pair_of(DType::f32), {low.id, high.id});
  return module.compute(spv::OpBitcast, DType::u32, {module.add(spv::OpFConvert, pair_of(to), {wide})});
}

Value narrowed_pair(Value low, Value high, DType to) {
  if (to == DType::bf16 && low.module->device.rounds_to_bf16) return natively_narrowed(low, high, to);
  const Value first = narrowed(low, to);
  return first | narrowed(high, to) << (8 * size_of(to));
}

Value leading_zeros(Value word) {
  if (word.width() == 32) return 31 - word.module->glsl(GLSLstd450FindUMsb, DType::i32, {word});
  const auto [low, high] = halves_of(word);
  return select(high == 0, leading_zeros(low) + 32, leading_zeros(high));
}

Value computed(OpCode code, DType dtype, const Values& operands, bool is_approximate) {
  Value a = operands.front(), b = operands.back();
  switch (code) {
    case OpCode::equal: return a == b;
    case OpCode::not_equal: return a != b;
    case OpCode::bit_and: return a & b;
    case OpCode::bit_or: return a | b;
    case OpCode::bit_xor: return a ^ b;
    case OpCode::bit_not: return dtype == DType::boolean ? !a : from_bits(!a, dtype);
    default: break;
  }
  if (dtype == DType::boolean) a = bits_of(a), b = bits_of(b);
  if (ir::is_comparison(code)) return code == OpCode::less ? a < b : a <= b;
  if (!ir::is_float(dtype)) return from_bits(on_integers(code, dtype, a, b), dtype);
  return is_approximate && dtype == DType::f32 ? approximate_function(code, operands) : on_floats(code, operands);
}

}  // namespace tegula::detail::vulkan
