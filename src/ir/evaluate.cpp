#include "ir/evaluate.hpp"

#include <bit>
#include <cmath>

#include "ir/op_table.hpp"
#include "support/text.hpp"

namespace tegula::detail::ir {
namespace {

template <class Number>
bool compare(OpCode code, Number a, Number b) {
  switch (code) {
    case OpCode::equal: return a == b;
    case OpCode::not_equal: return a != b;
    case OpCode::less: return a < b;
    default: return a <= b;
  }
}

/// The exact result, or one with the same low 64 bits.
i128 on_integers(OpCode code, DType dtype, i128 a, i128 b) {
  const bool shifts_all_out = b < 0 || b >= i128{8} * size_of(dtype);
  switch (code) {
    case OpCode::add: return a + b;
    case OpCode::subtract: return a - b;
    case OpCode::multiply: return i128{static_cast<u64>(a) * static_cast<u64>(b)};
    case OpCode::divide: return b == 0 ? 0 : a / b;
    case OpCode::remainder: return b == 0 ? 0 : a % b;
    case OpCode::floor_divide: return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case OpCode::ceil_divide: return b == 0 ? 0 : a / b + (a % b != 0 && (a < 0) == (b < 0) ? 1 : 0);
    case OpCode::minimum: return std::min(a, b);
    case OpCode::maximum: return std::max(a, b);
    case OpCode::negate: return -a;
    case OpCode::abs: return a < 0 ? -a : a;
    case OpCode::bit_and: return a & b;
    case OpCode::bit_or: return a | b;
    case OpCode::bit_xor: return a ^ b;
    case OpCode::bit_not: return ~a;
    case OpCode::shift_left: return shifts_all_out ? 0 : i128{static_cast<u64>(a) << b};
    case OpCode::shift_right: return a >> (shifts_all_out ? 64 : b);
    case OpCode::popcount: return std::popcount(static_cast<u64>(a));
    case OpCode::countl_zero: return std::countl_zero(static_cast<u64>(a)) - (64 - 8 * size_of(dtype));
    default: bug("{} has no meaning for integers", info(code).name);
  }
}

double extreme(bool greatest, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == greatest ? b : a;
}

/// double has over twice f32's precision, so rounding these basic operations once more gives IEEE's f32 result.
double on_floats(OpCode code, DType dtype, double a, double b, double c) {
  switch (code) {
    case OpCode::add: return a + b;
    case OpCode::subtract: return a - b;
    case OpCode::multiply: return a * b;
    case OpCode::divide: return a / b;
    case OpCode::remainder: return std::fmod(a, b);
    case OpCode::minimum: return extreme(false, a, b);
    case OpCode::maximum: return extreme(true, a, b);
    case OpCode::negate: return -a;
    case OpCode::abs: return std::fabs(a);
    case OpCode::fma:
      if (dtype == DType::f64) return std::fma(a, b, c);
      return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    case OpCode::pow: return std::pow(a, b);
    case OpCode::atan2: return std::atan2(a, b);
    case OpCode::exp: return std::exp(a);
    case OpCode::exp2: return std::exp2(a);
    case OpCode::log: return std::log(a);
    case OpCode::log2: return std::log2(a);
    case OpCode::sqrt: return std::sqrt(a);
    case OpCode::rsqrt: return 1 / std::sqrt(a);
    case OpCode::sin: return std::sin(a);
    case OpCode::cos: return std::cos(a);
    case OpCode::tan: return std::tan(a);
    case OpCode::asin: return std::asin(a);
    case OpCode::acos: return std::acos(a);
    case OpCode::atan: return std::atan(a);
    case OpCode::sinh: return std::sinh(a);
    case OpCode::cosh: return std::cosh(a);
    case OpCode::tanh: return std::tanh(a);
    case OpCode::asinh: return std::asinh(a);
    case OpCode::acosh: return std::acosh(a);
    case OpCode::atanh: return std::atanh(a);
    case OpCode::erf: return std::erf(a);
    case OpCode::erfc: return std::erfc(a);
    case OpCode::log1p: return std::log1p(a);
    case OpCode::expm1: return std::expm1(a);
    case OpCode::floor: return std::floor(a);
    case OpCode::ceil: return std::ceil(a);
    case OpCode::rint: return std::nearbyint(a);
    default: bug("{} has no meaning for floats", info(code).name);
  }
}

}  // namespace

Bits evaluate(OpCode code, DType from, DType to, const std::array<Bits, 3>& operands) {
  const auto [a, b, c] = operands;
  if (code == OpCode::select) return a != 0 ? b : c;
  if (code == OpCode::cast) return convert(from, to, a);
  if (code == OpCode::bitcast) return wrap(to, a);
  if (is_float(from)) {
    const double x = float_value(from, a);
    const double y = float_value(from, b);
    if (is_comparison(code)) return compare(code, x, y) ? 1 : 0;
    const double result = on_floats(code, from, x, y, code == OpCode::fma ? float_value(from, c) : 0);
    return float_bits(to, is_narrow(to) ? static_cast<float>(result) : result);
  }
  const i128 x = integer_value(from, a);
  const i128 y = integer_value(from, b);
  if (is_comparison(code)) return compare(code, x, y) ? 1 : 0;
  return wrap(to, static_cast<u64>(on_integers(code, from, x, y)));
}

Bits identity_of(OpCode combiner, DType dtype) {
  const bool floating = is_float(dtype);
  switch (combiner) {
    case OpCode::add: return floating ? float_bits(dtype, -0.0) : 0;
    case OpCode::multiply: return floating ? float_bits(dtype, 1) : 1;
    case OpCode::maximum: return floating ? float_bits(dtype, -INFINITY) : static_cast<Bits>(lowest_integer(dtype));
    case OpCode::minimum: return floating ? float_bits(dtype, INFINITY) : static_cast<Bits>(highest_integer(dtype));
    default: bug("{} has no identity", info(combiner).name);
  }
}

u64 trip_count(i64 begin, i64 end, i64 step) {
  const i128 distance = step > 0 ? i128{end} - begin : i128{begin} - end;
  if (step == 0 || distance <= 0) return 0;
  return static_cast<u64>(divide_up(distance, step > 0 ? i128{step} : -i128{step}));
}

}  // namespace tegula::detail::ir
