// The maths functions of f32, on whole vectors, each to within 5 units in the last place.
// SLEEF would have to be installed wherever a kernel runs, and its exp, tanh and erf are 2 to 7 times slower.
#pragma once

constexpr f32 infinity = __builtin_inff();
constexpr f32 log2_e = 1.44269504f;
constexpr f32 half_pi = 1.57079633f;
// ln 2 in two parts. The first is short enough for its product with any exponent to be exact.
constexpr f32 ln2_high = 0x1.62e4p-1f, ln2_low = 1.42860682e-6f;

/// a * b + c, fused if that is quick.
template <class X>
INLINE X multiply_add(X a, X b, X c) {
#if defined(__FMA__) || defined(__aarch64__)
  return fused(a, b, c);
#else
  return a * b + c;
#endif
}

/// The coefficients start with the constant.
template <class X, class... Higher>
INLINE X polynomial(X x, f64 constant, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return all<X>(constant);
  } else {
    return multiply_add(polynomial(x, higher...), x, all<X>(constant));
  }
}

/// A NaN passes through.
template <class X>
INLINE X clamp(X x, Lane<X> low, Lane<X> high) {
  return less_or_second(all<X>(high), greater_or_second(all<X>(low), x));
}

/// Adding this to a small number rounds it to an integer, which the sum's low bits then hold.
constexpr f32 rounder = 0x1.8p23f;

/// x * 2^n, for a whole n up to 250 in magnitude.
template <class X>
INLINE X scale(X x, X n) {
#ifdef __AVX512F__
  if constexpr (lanes<X> >= 4) {
    asm("vscalefps %2, %1, %0" : "=v"(x) : "v"(x), "v"(n));
    return x;
  }
#endif
  // The low bits are two biased exponents' sum, and the shifts drop the rest.
  const auto both = bitcast<u32>(n + (rounder + 2 * 127)), one = both >> 1;
  return x * bitcast<f32>(one << 23) * bitcast<f32>((both - one) << 23);
}

/// AVX2 has no instruction that scales, so it gains by testing for powers that can just be added to an exponent. Gives
/// false elsewhere.
template <class X>
INLINE bool is_moderate(X x, f32 limit) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (lanes<X> == 8) {
    const auto is_large = bitcast<i32>(magnitude(x)) > bitcast<i32>(limit);
    return __builtin_expect(__builtin_ia32_movmskps256(bitcast<f32>(is_large)) == 0, 1);
  }
#endif
  return false;
}

/// x * 2^n, if both x and that are normal. `rounded` is n + rounder.
template <class X>
INLINE X add_to_exponent(X x, X rounded) {
  return bitcast<f32>(bitcast<u32>(x) + (bitcast<u32>(rounded) << 23));
}

/// Gives x - n ln 2, for the whole n that leaves it smallest.
template <class X>
INLINE X reduce_by_ln2(X x, X& n) {
  n = multiply_add(x, all<X>(log2_e), all<X>(rounder)) - rounder;
  return multiply_add(n, all<X>(-ln2_low), multiply_add(n, all<X>(-ln2_high), x));
}

/// e^x / 2^halvings. The polynomials of this and of 2^x are fits that minimise the greatest relative error.
template <class X>
INLINE X exp_f32(X x, f32 halvings = 0) {
  const auto near_zero = [](X small) __attribute__((always_inline)) {
    return polynomial(small, 1, 0.999999707, 0.499991483, 0.166676376, 0.0418980974, 0.00829028345);
  };
  X n, rest;
  if (halvings == 0 && is_moderate(x, 87))
    return add_to_exponent(near_zero(reduce_by_ln2(x, n)), multiply_add(x, all<X>(log2_e), all<X>(rounder)));
#ifdef __AVX512F__
  if constexpr (lanes<X> >= 4) {
    // Scaling copes with any power, so one instruction can hold the rest to [-1, 1] in place of two that clamp x.
    asm("vrangeps $2, %2, %1, %0" : "=v"(rest) : "v"(reduce_by_ln2(x, n)), "v"(all<X>(1)));
  } else
#endif
    rest = reduce_by_ln2(clamp(x, -105, 90), n);
  return scale(near_zero(rest), n - halvings);
}

/// From 0 to 1.
template <class X>
INLINE X exp2_of_fraction(X x) {
  return polynomial(x, 1, 0.693151312, 0.24016445, 0.0557999132, 0.00901703022, 0.00186713011);
}

template <class X>
INLINE X exp2_f32(X x) {
#ifdef __AVX512F__
  if constexpr (lanes<X> >= 4) {
    // Scaling takes the floor of its power, and both instructions cope with infinities.
    X fraction;
    asm("vreduceps $9, %1, %0" : "=v"(fraction) : "v"(x));
    return scale(exp2_of_fraction(fraction), x);
  }
#endif
  x = clamp(x, -152, 129);
  const X n = x + rounder - rounder;
  return scale(polynomial(x - n, 1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151266, 0.00132647269), n);
}

template <class X>
INLINE X approximate_exp2_f32(X x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (lanes<X> == 8) {
    // With no subnormal results, the power of two is just an exponent field.
    x = clamp(x, -127, 128);
    const X n = __builtin_ia32_roundps256(x, 9);
    return exp2_of_fraction(x - n) * bitcast<f32>(bitcast<u32>(n + (rounder + 127)) << 23);
  }
#endif
  return exp2_f32(x);
}

/// The product's rounding makes the error grow with x.
template <class X>
INLINE X approximate_exp_f32(X x) {
  return approximate_exp2_f32(x * log2_e);
}

/// Splits a positive x into 2^n times a number near 1, and gives that.
template <class X>
INLINE X mantissa_near_one(X x, X& n) {
  constexpr i32 root_of_half = 0x3f3504f3;
  const auto is_tiny = x < 0x1p-126f;
  const auto bits = bitcast<i32>(is_tiny ? x * 0x1p24f : x), power = (bits - root_of_half) >> 23;
  n = convert<f32>(power) - (is_tiny ? all<X>(24) : X{});
  return bitcast<f32>(bits - (power << 23));
}

template <class X>
INLINE X log_of_mantissa(X x, X& n) {
  const X mantissa = mantissa_near_one(x, n), s = (mantissa - 1) / (mantissa + 1);
  return multiply_add(s * s * s, polynomial(s * s, 2. / 3, 2. / 5, 2. / 7, 2. / 9), s + s);
}

template <class X>
INLINE X with_log_limits(X x, X logarithm) {
  return x > 0 ? (x < infinity ? logarithm : x) : x == 0 ? all<X>(-infinity) : all<X>(__builtin_nanf(""));
}

template <class X>
INLINE X log_f32(X x) {
  X n;
  const X rest = log_of_mantissa(x, n);
  return with_log_limits(x, multiply_add(n, all<X>(ln2_high), multiply_add(n, all<X>(ln2_low), rest)));
}

template <class X>
INLINE X log2_f32(X x) {
  X n;
  const X rest = log_of_mantissa(x, n);
  return with_log_limits(x, multiply_add(rest, all<X>(log2_e), n));
}

template <class X>
INLINE X cosh_f32(X x) {
  const X half = exp_f32(magnitude(x), 1);
  return half + 0.25f / half;
}

template <class X>
INLINE X sinh_f32(X x) {
  const X size = magnitude(x), half = exp_f32(size, 1), square = x * x;
  const X series = multiply_add(size * square, polynomial(square, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880), size);
  return times_sign(size < 1 ? series : half - 0.25f / half, x);
}

template <class X>
INLINE X tanh_f32(X x) {
  X n;
  const X r = reduce_by_ln2(clamp(2 * magnitude(x), 0, 20), n), power = scale(all<X>(1), n);
  const X series = multiply_add(r * r, polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040), r);
  const X exp_less_one = multiply_add(series, power, power - 1);
  return times_sign(exp_less_one / (exp_less_one + 2), x);
}

/// Fits of erf(x) / x in x^2 below 1, and of log2(erfc(x)) from there to 4.
template <class X>
INLINE X erf_f32(X x) {
  const X size = clamp(magnitude(x), 0, 4);
  const X near = size * polynomial(size * size, 1.12837917, -0.376126271, 0.112836002, -0.0268544446, 0.00518953545,
                                   -0.000802084227, 7.88912284e-05);
  const X far = 1 - exp2_f32(polynomial(size - 1, -2.66841673, -3.80722251, -1.21638722, -0.0597629858, 0.0140653329,
                                        -0.0024722397, 0.000222513519));
  return times_sign(size < 1 ? near : far, x);
}

/// The sine of x plus so many quarter turns, for x below 2^20 in magnitude. In f32 the reduction would cancel.
template <class X>
INLINE X sine_of_small(X x, int quarter_turns) {
  const auto wide = convert<f64>(x), turns = wide * 0.6366197723675814 + 0x1.8p52;
  const auto n = turns - 0x1.8p52;
  const X r = convert<f32>(wide - n * 0x1.921fb544p0 - n * 6.077100506506192e-11), z = r * r;
  const auto quadrant = convert<u32>(bitcast<u64>(turns)) + u32(quarter_turns);
  const X sine = r * polynomial(z, 1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880);
  const X cosine = polynomial(z, 1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800);
  return times_sign((quadrant & 1) != 0 ? cosine : sine, bitcast<f32>(quadrant << 30));
}

template <class X>
static __attribute__((noinline, cold)) X with_large_angles(X x, X result, f32 (*function)(f32)) {
  return magnitude(x) < 0x1p20f ? result : each_lane(function, x);
}

template <class X>
INLINE X for_any_angle(X x, X result, f32 (*function)(f32)) {
  return any_lane(~mask(magnitude(x) < 0x1p20f)) ? with_large_angles(x, result, function) : result;
}

template <class X>
INLINE X sin_f32(X x) {
  return for_any_angle(x, x == 0 ? x : sine_of_small(x, 0), [](f32 large) { return __builtin_sinf(large); });
}

template <class X>
INLINE X cos_f32(X x) {
  return for_any_angle(x, sine_of_small(x, 1), [](f32 large) { return __builtin_cosf(large); });
}

template <class X>
INLINE X tan_f32(X x) {
  return for_any_angle(x, x == 0 ? x : sine_of_small(x, 0) / sine_of_small(x, 1),
                       [](f32 large) { return __builtin_tanf(large); });
}

/// The angle of (x, y), for an x and a y that are not negative, and not both 0 or both infinite.
template <class X>
INLINE X angle_in_first_quadrant(X y, X x) {
  const auto is_flat = y <= 0.5f * x, is_steep = x < 0.5f * y;
  // Turning by 0, 45 or 90 degrees leaves a slope of at most a half.
  const X slope = (is_flat ? y : is_steep ? -x : y - x) / (is_flat ? x : is_steep ? y : y + x), z = slope * slope;
  const X turn = is_flat ? X{} : is_steep ? all<X>(half_pi) : all<X>(half_pi / 2);
  return turn + multiply_add(slope * z,
                             polynomial(z, -0.333332367, 0.1999432, -0.141761377, 0.101653819, -0.0514140664), slope);
}

template <class X>
INLINE X atan_f32(X x) {
  return times_sign(angle_in_first_quadrant(magnitude(x), all<X>(1)), x);
}

template <class X>
INLINE X asin_f32(X x) {
  return times_sign(angle_in_first_quadrant(magnitude(x), square_root((1 - x) * (1 + x))), x);
}

template <class X>
INLINE X acos_f32(X x) {
  const X angle = angle_in_first_quadrant(square_root((1 - x) * (1 + x)), magnitude(x));
  return x < 0 ? 2 * half_pi - angle : angle;
}

template <class X>
static __attribute__((noinline, cold)) X with_rare_pairs(Like<u32, X> is_usual, X a, X b, X result,
                                                         f32 (*function)(f32, f32)) {
  return where(is_usual, result, each_lane(function, a, b));
}

/// Leaves to the C library's `function` the lanes for which `result` does not hold.
template <class X>
INLINE X for_any_pair(Like<u32, X> is_usual, X a, X b, X result, f32 (*function)(f32, f32)) {
  return any_lane(~is_usual) ? with_rare_pairs(is_usual, a, b, result, function) : result;
}

template <class X>
INLINE X atan2_f32(X y, X x) {
  const X size = magnitude(x) + magnitude(y), angle = angle_in_first_quadrant(magnitude(y), magnitude(x));
  return for_any_pair(mask(size > 0x1p-100f) & mask(size < 0x1p100f), y, x,
                      times_sign(bitcast<i32>(x) < 0 ? 2 * half_pi - angle : angle, y),
                      [](f32 a, f32 b) { return __builtin_atan2f(a, b); });
}

/// The logarithm is in f64, since its error is multiplied by up to 150.
template <class X>
INLINE X pow_f32(X x, X y) {
  X n;
  const auto mantissa = convert<f64>(mantissa_near_one(magnitude(x), n));
  const auto s = (mantissa - 1) / (mantissa + 1), z = s * s;
  const auto series = s * (2 + z * (2. / 3 + z * (2. / 5 + z * (2. / 7 + z * (2. / 9 + z * (2. / 11))))));
  const auto power = convert<f64>(y) * (convert<f64>(n) + series * 1.4426950408889634);
  const X rough = convert<f32>(power), whole = clamp(rough, -160, 160) + rounder - rounder;
  const X size = scale(exp2_f32(clamp(convert<f32>(power - convert<f64>(whole)), -1, 1)), whole);
  const X half = y * 0.5f;
  const X of_negative = round_even(y) != y ? all<X>(__builtin_nanf("")) : round_even(half) != half ? -size : size;
  return for_any_pair(mask(magnitude(x) < infinity) & mask(magnitude(y) < infinity) & mask(x != 0), x, y,
                      bitcast<i32>(x) < 0 ? of_negative : size, [](f32 a, f32 b) { return __builtin_powf(a, b); });
}

/// log(1 + x). The second term restores what rounding the sum has lost.
template <class X>
INLINE X log_of_one_plus(X x) {
  const X sum = 1 + x;
  return log_f32(sum) + (sum < infinity ? (x - (sum - 1)) / sum : X{});
}

template <class X>
INLINE X atanh_f32(X x) {
  const X size = magnitude(x);
  return size > 1 ? all<X>(__builtin_nanf("")) : times_sign(0.5f * log_of_one_plus(2 * size / (1 - size)), x);
}

template <class X>
INLINE X asinh_f32(X x) {
  const X size = magnitude(x), square = x * x;
  const auto is_large = size > 0x1p12f;
  const X logarithm = log_of_one_plus(is_large ? size - 1 : size + square / (1 + square_root(1 + square)));
  return times_sign(is_large ? logarithm + (ln2_high + ln2_low) : logarithm, x);
}

template <class X>
INLINE X acosh_f32(X x) {
  const auto is_large = x > 0x1p12f;
  const X logarithm = log_of_one_plus(is_large ? x - 1 : x - 1 + square_root((x - 1) * (x + 1)));
  return x < 1 ? all<X>(__builtin_nanf("")) : is_large ? logarithm + (ln2_high + ln2_low) : logarithm;
}
