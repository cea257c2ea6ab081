// The maths functions, for f32 and f64 alike. Each reduces its argument and sums a Taylor series, of a length that
// suits the type. None needs a fused multiply-add.
#include <cmath>
#include <numbers>

#include "backends/vulkan/spirv/arithmetic.hpp"
#include "ir/op_table.hpp"
#include "passes/expand.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

using std::numbers::ln2, std::numbers::log2e, std::numbers::pi;

template <class T>
T by_type(Value x, T single, T twice) {
  return x.dtype == DType::f32 ? single : twice;
}
bool fuses(Value x) { return x.module->device.controls(x.dtype).is_fused; }
Value multiply_add(Value a, Value b, Value c) { return fuses(a) ? exact_fma(a, b, c) : a * b + c; }
Value rounded(Value x) { return x.module->glsl(GLSLstd450RoundEven, x.dtype, {x}); }
Value is_negligible(Value x) { return magnitude(x) < 0x1p-60; }
double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
double alternating(int n) { return n % 2 == 0 ? 1 : -1; }

/// `coefficient` gives that of each power from 0.
Value series(Value x, int terms, const std::function<double(int)>& coefficient) {
  Value sum = x.like(coefficient(terms - 1));
  for (int power = terms - 2; power >= 0; --power) sum = multiply_add(sum, x, x.like(coefficient(power)));
  return sum;
}

/// To within a unit in the last place, for a finite `a` and a `b` of moderate size.
Value ratio(Value a, Value b) {
  if (!fuses(a)) return exact_quotient(a, b);
  Value inverse = 1 / b;
  // Vulkan promises f64 only the precision of f32.
  if (a.dtype == DType::f64) inverse = exact_fma(exact_fma(-b, inverse, b.like(1)), inverse, inverse);
  const Value guess = a * inverse;
  return exact_fma(exact_fma(-b, guess, a), inverse, guess);
}

/// A number with twice the precision, as a sum.
struct Sum {
  Value high, low;
};

Sum exact_sum(Value a, Value b) {
  const Value sum = a + b, part = sum - a;
  return {sum, (a - (sum - part)) + (b - part)};
}

Sum exact_product(Value a, Value b) {
  const Value product = a * b;
  if (fuses(a)) return {product, exact_fma(a, b, -product)};
  const auto split = [](Value x) {
    const Value spread = x * by_type(x, 0x1p12 + 1, 0x1p27 + 1), high = spread - (spread - x);
    return Sum{high, x - high};
  };
  const Sum x = split(a), y = split(b);
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

Sum operator+(const Sum& a, const Sum& b) {
  const Sum sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + (a.low + b.low));
}

Sum operator*(const Sum& a, const Sum& b) {
  const Sum product = exact_product(a.high, b.high);
  return {product.high, product.low + multiply_add(a.high, b.low, a.low * b.high)};
}

/// The first part is short enough for its product with any exponent to be exact.
Sum split_ln2(Value x) {
  return {x.like(by_type(x, 0x1.62e4p-1, 0x1.62e42feep-1)),
          x.like(by_type(x, 1.4286068203094172e-6, 1.9082149292705877e-10))};
}

/// 2^n, for an i32 in the range of normal numbers.
Value power_of_two(Value n, DType dtype) {
  return ((n + (1 - ir::least_exponent(dtype))).to(ir::unsigned_of_size(size_of(dtype))) << ir::mantissa_bits(dtype))
      .as(dtype);
}

Value scaled(Value x, Value n) { return x * power_of_two(n >> 1, x.dtype) * power_of_two(n - (n >> 1), x.dtype); }

/// e^r - 1, for r up to half of ln 2 in magnitude.
Value small_expm1(Value r) {
  return multiply_add(r * r, series(r, by_type(r, 6, 12), [](int n) { return 1 / factorial(n + 2); }), r);
}

/// Gives x - n ln 2, for the whole n that leaves it smallest.
Value reduced_by_ln2(Value x, Value& n) {
  const Value whole = rounded(x * log2e);
  n = whole.to(DType::i32);
  return multiply_add(-whole, split_ln2(x).low, multiply_add(-whole, split_ln2(x).high, x));
}

/// e^x / 2^halvings. `tail` adds to x.
Value exponential(Value x, int halvings = 0, std::optional<Value> tail = std::nullopt) {
  const Value bounded = clamped(x, by_type(x, -105, -747), by_type(x, 91, 712));
  Value n, rest = reduced_by_ln2(bounded, n);
  if (tail) rest = rest + select(bounded == x, *tail, x.like(0));
  return select(is_nan(x), x, scaled(small_expm1(rest) + 1, n - halvings));
}

Value exponential_of_two(Value x) {
  const Value bounded = clamped(x, by_type(x, -152, -1077), by_type(x, 129, 1025)), whole = rounded(bounded);
  return select(is_nan(x), x, scaled(small_expm1((bounded - whole) * ln2) + 1, whole.to(DType::i32)));
}

/// Working with half of the result keeps the power finite.
Value exponential_less_one(Value x) {
  Value n;
  const Value rest = reduced_by_ln2(clamped(x, -40, by_type(x, 89, 710)), n), half = power_of_two(n - 1, x.dtype);
  return select(is_negligible(x) | is_nan(x), x, multiply_add(small_expm1(rest), half, half - 0.5) * 2);
}

/// Splits a magnitude into 2^n times a number near 1, and gives that.
Value mantissa_near_one(Value x, Value& n) {
  const int kept = ir::mantissa_bits(x.dtype);
  const Parts parts = parts_of(x);
  const Value mantissa = (parts.mantissa | bits_of(x.like(1))).as(x.dtype), is_large = std::numbers::sqrt2 < mantissa;
  n = (parts.exponent + kept + is_large.to(DType::i32)).to(x.dtype);
  return select(is_large, mantissa * 0.5, mantissa);
}

/// The series of log((1 + s) / (1 - s)) in s^2, from its term in s^`first`.
Value logarithm_series(Value square, int first) {
  return series(square, by_type(square, 5, 11), [&](int n) { return 2.0 / (2 * n + first); });
}

Value logarithm(Value x, bool is_binary = false) {
  Value n;
  const Value mantissa = mantissa_near_one(x, n), s = ratio(mantissa - 1, mantissa + 1), square = s * s;
  const Value rest = multiply_add(s * square, logarithm_series(square, 3), s + s);
  const Value usual = is_binary ? multiply_add(rest, x.like(log2e), n)
                                : multiply_add(n, split_ln2(x).high, multiply_add(n, split_ln2(x).low, rest));
  return select((bits_of(x) << 1) == 0, x.like(-INFINITY),
                select(has_sign(x), x.like(NAN), select(x < INFINITY, usual, x)));
}

/// The second term restores what rounding the sum has lost.
Value logarithm_of_one_plus(Value x) {
  const Value sum = x + 1, lost = select((0 < sum) & (sum < 0x1p60), ratio(x - (sum - 1), sum), x.like(0));
  return select(is_negligible(x), x, logarithm(sum) + lost);
}

/// The exponential multiplies the logarithm's error by up to 745, so that is worked out in twice the precision.
Value power(Value x, Value y) {
  Value n;
  const Value size = magnitude(x), mantissa = mantissa_near_one(x, n), zero = x.like(0);
  const Sum above = exact_sum(mantissa, x.like(1));
  const Value quotient = ratio(mantissa - 1, above.high);
  const Sum back = exact_product(quotient, above.high);
  const Sum s{quotient, (mantissa - 1 - back.high - back.low - quotient * above.low) / above.high}, square = s * s;
  const double two_thirds = by_type<double>(x, 2.0f / 3, 2.0 / 3);
  const Sum cubic = Sum{x.like(two_thirds), x.like(std::fma(-3, two_thirds, 2) / 3)} +
                    Sum{square.high * logarithm_series(square.high, 5), zero};
  const Sum log =
      Sum{s.high * 2, s.low * 2} + s * square * cubic + exact_sum(n * split_ln2(x).high, n * split_ln2(x).low);
  const Value bounded = clamped(y, by_type(x, -0x1p32, -0x1p64), by_type(x, 0x1p32, 0x1p64));
  const Sum exponent = log * Sum{bounded, zero};
  const Value is_zero = (bits_of(x) << 1) == 0, is_extreme = is_zero | (size == INFINITY), is_whole = rounded(y) == y;
  const Value result = select(is_extreme, select(is_zero == (y < 0), x.like(INFINITY), zero),
                              exponential(exponent.high, 0, exponent.low));
  const Value has_none = is_nan(x) | is_nan(y) | (has_sign(x) & !is_extreme & !is_whole);
  const Value is_odd = is_whole & (rounded(y * 0.5) != y * 0.5);
  return select((x == 1) | (y == 0), x.like(1),
                select(has_none, x.like(NAN), select(is_odd, times_sign(result, x), result)));
}

/// Payne and Hanek's reduction: only a window of the bits of 2 / pi matters to the fraction of a product.
Value reduced_far(Value size, const Local& quadrant) {
  static constexpr std::array<u64, 20> two_over_pi{
      0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
      0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41,
      0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7,
      0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
  Module& module = *size.module;
  const Word element = module.type(DType::u64),
             array = module.declare_type(spv::OpTypeArray, {element, module.u32(two_over_pi.size()).id});
  Words words;
  for (const u64 word : two_over_pi) words.push_back(module.constant(DType::u64, word).id);
  const Word table = module.global("two_over_pi", spv::StorageClassPrivate, array, {},
                                   module.declare_constant(spv::OpConstantComposite, array, words));
  const Parts parts = parts_of(size);
  const Value first = parts.exponent + 62, within = first & 63, mantissa = parts.mantissa.to(DType::u64);
  const auto entry = [&](int index) {
    const Value place = clamped((first >> 6) + index, 0, two_over_pi.size() - 1);
    return module.compute(
        spv::OpLoad, DType::u64,
        {module.add(spv::OpAccessChain, module.pointer_type(spv::StorageClassPrivate, element), {table, place.id})});
  };
  const auto window = [&](int index) { return (entry(index) << within) | (entry(index + 1) >> 1 >> (63 - within)); };
  const auto [middle_low, middle_high] = wide_product(mantissa, window(1));
  const Value low = middle_low + wide_product(mantissa, window(2))[1];
  const Value high = mantissa * window(0) + middle_high + (low < middle_low).to(DType::u64);
  quadrant.set(((high + 0x1p61) >> 62).to(DType::u32));
  const Value fraction = (high << 2) | (low >> 62), flip = (fraction.as(DType::i64) >> 63).as(DType::u64);
  const Value rest =
      multiply_add(((low << 2) ^ flip).to(size.dtype), size.like(0x1p-64), (fraction ^ flip).to(size.dtype)) *
      (pi * 0x1p-65);
  return select(flip == 0, rest, -rest);
}

Value trigonometric(OpCode code, Value x) {
  Module& module = *x.module;
  const Value size = magnitude(x);
  const Local rest = module.local(x.dtype), quarters = module.local(DType::u32);
  const auto near = [&] {
    // Parts of pi / 2. The products of the first three with n are exact.
    const std::array parts =
        by_type(x, std::array{0x1.921ep+0, 0x1.b544p-16, 0x1.0b4p-34, 0x1.8469898cc517p-48},
                std::array{0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104});
    const Value n = rounded(size * (2 / pi));
    const Sum second = exact_sum(size - n * parts[0], n * -parts[1]), third = exact_sum(second.high, n * -parts[2]);
    rest.set(third.high + (second.low + third.low - n * parts[3]));
    quarters.set(n.to(DType::u32));
  };
  module.when(size < by_type(x, 0x1p8, 0x1p20), near, [&] { rest.set(reduced_far(size, quarters)); });
  const Value r = rest.get(), square = r * r, quadrant = quarters.get() + (code == OpCode::cos ? 1 : 0),
              is_odd = (quadrant & 1) != 0;
  const int terms = by_type(x, 4, 8);
  const Value sine =
      multiply_add(r * square, series(square, terms, [](int n) { return -alternating(n) / factorial(2 * n + 3); }), r);
  const Value cosine = series(square, terms + 2, [](int n) { return alternating(n) / factorial(2 * n); });
  Value result = select(is_odd, cosine, sine);
  result =
      code == OpCode::tan ? ratio(result, select(is_odd, -sine, cosine)) : select((quadrant & 2) != 0, -result, result);
  return select(size < INFINITY, code == OpCode::cos ? result : times_sign(result, x), x.like(NAN));
}

/// The angle of (x, y), for two magnitudes that are not both 0 or both infinite.
Value first_quadrant_angle(Value y, Value x) {
  constexpr double eighth = std::numbers::sqrt2 - 1;
  // Turning by 0, 45 or 90 degrees leaves a slope of at most that.
  const Value is_flat = y <= x * eighth, is_steep = x < y * eighth, half = select(x < 0x1p64, x.like(1), x.like(0.5));
  const Value slope = exact_quotient(select(is_flat, y, select(is_steep, -x, (y - x) * half)),
                                     select(is_flat, x, select(is_steep, y, y * half + x * half)));
  const Value square = slope * slope,
              tail = series(square, by_type(x, 9, 20), [](int n) { return -alternating(n) / (2 * n + 3); });
  return select(is_flat, x.like(0), select(is_steep, x.like(pi / 2), x.like(pi / 4))) +
         multiply_add(slope * square, tail, slope);
}

Value angle_of(Value y, Value x) {
  const Value across = magnitude(x), up = magnitude(y), are_equal = bits_of(across) == bits_of(up);
  const Value angle =
      first_quadrant_angle(select(are_equal, (bits_of(up) != 0).to(x.dtype), up), select(are_equal, x.like(1), across));
  return select(is_nan(x), x, times_sign(select(has_sign(x), pi - angle, angle), y));
}

Value hyperbolic(OpCode code, Value x) {
  const Value size = magnitude(x), small = lesser(size, x.like(20));
  if (code == OpCode::tanh) {
    const Value excess = exponential_less_one(small * 2);
    return select(is_nan(x), x, times_sign(ratio(excess, excess + 2), x));
  }
  const Value half = exponential(size, 1);
  if (code == OpCode::cosh) return half + ratio(x.like(0.25), lesser(half, x.like(0x1p60)));
  const Value excess = exponential_less_one(small);
  return times_sign(select(size < 20, (excess + ratio(excess, excess + 1)) * 0.5, half), x);
}

Value inverse_hyperbolic(OpCode code, Value x) {
  const Value size = magnitude(x), is_large = by_type(x, 0x1p13, 0x1p27) < size;
  if (code == OpCode::atanh)
    return select(1 < size, x.like(NAN),
                  times_sign(logarithm_of_one_plus(exact_quotient(size * 2, 1 - size)) * 0.5, x));
  const Value excess =
      code == OpCode::asinh ? size + ratio(x * x, 1 + exact_root(1 + x * x)) : x - 1 + exact_root((x - 1) * (x + 1));
  const Value result =
      logarithm_of_one_plus(select(is_large, size - 1, excess)) + select(is_large, x.like(ln2), x.like(0));
  return code == OpCode::asinh ? times_sign(result, x) : select(x < 1, x.like(NAN), result);
}

/// erfc of a magnitude.
Value normal_tail(Value x) {
  const passes::ErfcFit fit = passes::erfc_fit(x.dtype == DType::f32);
  const Value size = lesser(magnitude(x), x.like(fit.limit)), t = ratio(size - fit.centre, size + fit.centre);
  const Value factor =
      ratio(series(t, count_of(fit.coefficients), [&](int n) { return fit.coefficients[n]; }), size * 2 + 1);
  const Sum exponent = exact_product(-size, size);
  return select(is_nan(x), x, factor * exponential(exponent.high, 0, exponent.low));
}

Value error_function(Value x) {
  const auto coefficient = [](int n) {
    return 2 * std::numbers::inv_sqrtpi * alternating(n) / factorial(n) / (2 * n + 1);
  };
  return select(magnitude(x) < 1, x * series(x * x, by_type(x, 11, 19), coefficient),
                times_sign(1 - normal_tail(x), x));
}

Value inverse_root(Value x) {
  if (x.dtype == DType::f64) return exact_quotient(x.like(1), exact_root(x));
  const Value is_tiny = x < 0x1p-100,
              rough = x.module->glsl(GLSLstd450InverseSqrt, x.dtype, {select(is_tiny, x * 0x1p48, x)});
  return select(0 < x, select(is_tiny, rough * 0x1p24, rough),
                select(x == 0, times_sign(x.like(INFINITY), x), x.like(NAN)));
}

Value function_of(OpCode code, Value x, Value y) {
  switch (code) {
    case OpCode::pow: return power(x, y);
    case OpCode::exp: return exponential(x);
    case OpCode::exp2: return exponential_of_two(x);
    case OpCode::expm1: return exponential_less_one(x);
    case OpCode::log:
    case OpCode::log2: return logarithm(x, code == OpCode::log2);
    case OpCode::log1p: return logarithm_of_one_plus(x);
    case OpCode::rsqrt: return inverse_root(x);
    case OpCode::sin:
    case OpCode::cos:
    case OpCode::tan: return trigonometric(code, x);
    case OpCode::atan2: return angle_of(x, y);
    case OpCode::atan: return times_sign(first_quadrant_angle(magnitude(x), x.like(1)), x);
    case OpCode::asin: return times_sign(first_quadrant_angle(magnitude(x), exact_root((1 - x) * (1 + x))), x);
    case OpCode::acos: return angle_of(exact_root((1 - x) * (1 + x)), x);
    case OpCode::sinh:
    case OpCode::cosh:
    case OpCode::tanh: return hyperbolic(code, x);
    case OpCode::asinh:
    case OpCode::acosh:
    case OpCode::atanh: return inverse_hyperbolic(code, x);
    case OpCode::erf: return error_function(x);
    case OpCode::erfc: {
      const Value tail = normal_tail(x);
      return select(x < 0, 2 - tail, tail);
    }
    default: bug("SPIR-V cannot spell {}", ir::info(code).name);
  }
}

}  // namespace

Value maths_function(OpCode code, const Values& operands) {
  return operands[0].module->call(std::string(ir::info(code).name), operands,
                                  [&](const Values& own) { return function_of(code, own.front(), own.back()); });
}

Value approximate_function(OpCode code, const Values& operands) {
  const Value x = operands[0];
  const auto native = [](GLSLstd450 function, Value operand) {
    return operand.module->glsl(function, DType::f32, {operand});
  };
  switch (code) {
    case OpCode::divide: return x * (1 / operands[1]);
    case OpCode::exp: return native(GLSLstd450Exp2, x * log2e);
    case OpCode::exp2: return native(GLSLstd450Exp2, x);
    case OpCode::log: return native(GLSLstd450Log2, x) * ln2;
    case OpCode::log2: return native(GLSLstd450Log2, x);
    case OpCode::sqrt: return native(GLSLstd450Sqrt, x);
    case OpCode::rsqrt: return native(GLSLstd450InverseSqrt, x);
    case OpCode::tanh: {
      const Value far = 1 - 2 / (native(GLSLstd450Exp2, clamped(x, -20, 20) * (2 * log2e)) + 1);
      return select(0x1p-5 < magnitude(x), far, x);
    }
    // Vulkan's own sine and cosine may be wrong by 2^-11.
    default: return maths_function(code, operands);
  }
}

}  // namespace tegula::detail::vulkan
