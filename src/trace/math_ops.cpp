// Traces the element-wise functions that are made of other operations.
#include <cmath>

#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

Value sign_bit_of(const Builder& build, Value x) {
  const DType dtype = build.type(x).dtype;
  if (!ir::is_float(dtype)) return build.apply(OpCode::less, x, 0);
  return build.apply(OpCode::less, build.bitcast(x, dtype == DType::f64 ? DType::i64 : DType::i32), 0);
}

Value with_sign_of(const Builder& build, Value x, Value model) {
  if (build.tracer().is_for_gradients()) {
    const Value size = build.apply(OpCode::abs, {x});
    return build.select(sign_bit_of(build, model), build.apply(OpCode::negate, {size}), size);
  }
  const u64 sign = u64{1} << (8 * size_of(build.type(x).dtype) - 1);
  const Value bits = build.apply(OpCode::bit_or, {build.apply(OpCode::bit_and, build.bits_of(x), sign - 1),
                                                  build.apply(OpCode::bit_and, build.bits_of(model), sign)});
  return build.bitcast(bits, build.type(x).dtype);
}

/// The exponential never overflows, so small results keep their accuracy. With `abs`, the derivative at 0 would be 0.
Value sigmoid_of(const Builder& build, Value x) {
  const Value is_negative = build.apply(OpCode::less, x, 0);
  const Value small = build.apply(OpCode::exp, {build.select(is_negative, x, build.apply(OpCode::negate, {x}))});
  return build.apply(OpCode::divide,
                     {build.select(is_negative, small, build.like(x, 1)), build.apply(OpCode::add, small, 1)});
}

Value constant_power(const Builder& build, Value base, u64 exponent) {
  // It exists only where the base does.
  if (exponent == 0) return build.cast(build.apply(OpCode::equal, {base, base}), build.type(base).dtype);
  Value power = build.broadcast(build.like(base, 1), build.type(base).shape);
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) power = build.apply(OpCode::multiply, {power, base});
    if (exponent > 1) base = build.apply(OpCode::multiply, {base, base});
  }
  return power;
}

Value traced_power(const Builder& build, Value base, Value exponent) {
  const DType dtype = build.type(base).dtype;
  const Value is_unit = build.apply(OpCode::equal, build.apply(OpCode::abs, {base}), 1);
  Value power = build.like(base, 1);
  for (int bit = 0; bit < 8 * size_of(dtype) - (ir::is_signed(dtype) ? 1 : 0); ++bit) {
    const Value is_set = build.apply(OpCode::not_equal, build.apply(OpCode::bit_and, exponent, u64{1} << bit), 0);
    power = build.select(is_set, build.apply(OpCode::multiply, {power, base}), power);
    base = build.apply(OpCode::multiply, {base, base});
  }
  // The low bit has given the right sign to a negative power of -1.
  const Value is_kept =
      build.apply(OpCode::bit_or, {is_unit, build.apply(OpCode::bit_not, {sign_bit_of(build, exponent)})});
  return build.select(is_kept, power, build.like(power, 0));
}

Value high_half(const Builder& build, Value a, Value b) {
  const DType dtype = build.type(a).dtype;
  const auto times = [&](Value x, Value y) { return build.apply(OpCode::multiply, {x, y}); };
  const auto plus = [&](Value x, Value y) { return build.apply(OpCode::add, {x, y}); };
  if (size_of(dtype) < 8) {
    const DType wide = size_of(dtype) < 4     ? (ir::is_signed(dtype) ? DType::i32 : DType::u32)
                       : ir::is_signed(dtype) ? DType::i64
                                              : DType::u64;
    return build.cast(
        build.apply(OpCode::shift_right, times(build.cast(a, wide), build.cast(b, wide)), 8 * size_of(dtype)), dtype);
  }
  // In halves of 32 bits. The upper ones keep their signs.
  const auto low = [&](Value x) { return build.apply(OpCode::bit_and, x, UINT32_MAX); };
  const auto high = [&](Value x) { return build.apply(OpCode::shift_right, x, 32); };
  const Value middle = plus(times(high(a), low(b)), low(high(times(low(a), low(b)))));
  return plus(plus(times(high(a), high(b)), high(middle)), high(plus(low(middle), times(low(a), high(b)))));
}

Value count_bits(const Builder& build, OpCode code, Value x) {
  const DType dtype = build.type(x).dtype;
  Value count = build.apply(code, {build.cast(build.bits_of(x), size_of(dtype) == 8 ? DType::u64 : DType::u32)});
  if (code == OpCode::countl_zero && size_of(dtype) < 4)
    count = build.apply(OpCode::subtract, count, 32 - 8 * size_of(dtype));
  return build.cast(count, dtype);
}

/// Narrow floats have been widened.
Value derived_value(const Builder& build, Derived function, const std::vector<Value>& operands) {
  const Value x = operands[0];
  const bool is_float = ir::is_float(build.type(x).dtype);
  const auto size = [&] { return build.apply(OpCode::abs, {x}); };
  const auto always = [&](bool holds) { return build.apply(holds ? OpCode::equal : OpCode::not_equal, {x, x}); };
  switch (function) {
    case Derived::sigmoid: return sigmoid_of(build, x);
    case Derived::isnan: return build.is_nan(x);
    case Derived::isinf: return is_float ? build.apply(OpCode::equal, size(), INFINITY) : always(false);
    case Derived::isfinite: return is_float ? build.apply(OpCode::less, size(), INFINITY) : always(true);
    case Derived::signbit: return sign_bit_of(build, x);
    case Derived::sign: {
      const Value if_negative =
          ir::lowest_integer(is_float ? DType::i8 : build.type(x).dtype) < 0 ? build.like(x, -1) : x;
      const Value otherwise = is_float ? size() : x;  // 0 or NaN
      return build.select(build.apply(OpCode::less, {build.like(x, 0), x}), build.like(x, 1),
                          build.select(build.apply(OpCode::less, x, 0), if_negative, otherwise));
    }
    case Derived::copysign: return with_sign_of(build, x, operands[1]);
    case Derived::trunc: return with_sign_of(build, build.apply(OpCode::floor, {size()}), x);
    case Derived::clip:
      return build.apply(OpCode::minimum, {build.apply(OpCode::maximum, {x, operands[1]}), operands[2]});
    case Derived::pow: return traced_power(build, x, operands[1]);
    case Derived::multiply_high: return high_half(build, x, operands[1]);
    case Derived::popcount: return count_bits(build, OpCode::popcount, x);
    default: return count_bits(build, OpCode::countl_zero, x);
  }
}

}  // namespace

Variable elementwise(Derived function, DType dtype, std::initializer_list<Operand> operands, SourceLocation where) {
  constexpr std::array names{"sigmoid", "isnan", "isinf", "isfinite",      "signbit",  "sign",       "copysign",
                             "trunc",   "clip",  "pow",   "multiply_high", "popcount", "countl_zero"};
  const Builder build(names.at(static_cast<std::size_t>(function)), where);
  std::vector<Value> values;
  for (const Operand& operand : operands) values.push_back(build.widened(build.read(operand, dtype)));
  if (const Operand& exponent = *std::rbegin(operands); function == Derived::pow && exponent.is_literal) {
    if (ir::integer_value(exponent.literal.dtype, exponent.literal.bits) < 0)
      build.refuse("an integer has no negative powers; convert it with tg::cast");
    return build.declare(constant_power(build, values[0], exponent.literal.bits));
  }
  const Value result = derived_value(build, function, values);
  return build.declare(build.type(result).dtype == DType::boolean ? result : build.cast(result, dtype));
}

}  // namespace tegula::detail::trace
