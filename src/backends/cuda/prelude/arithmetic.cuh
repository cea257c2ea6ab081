// ---- Arithmetic that is defined for every input, as the interpreter defines it. ----
template <class T>
constexpr bool is_signed = T(-1) < T(0);

// Signed overflow is undefined in C++, so integers wrap in a Word.
template <class T>
DEVICE T add(T a, T b) {
  return T(Word<T>(a) + Word<T>(b));
}
template <class T>
DEVICE T subtract(T a, T b) {
  return T(Word<T>(a) - Word<T>(b));
}
template <class T>
DEVICE T multiply(T a, T b) {
  return T(Word<T>(a) * Word<T>(b));
}
template <class T>
DEVICE T negate(T a) {
  return subtract(T(0), a);
}
template <class T>
DEVICE bool is_negative(T a) {
  if constexpr (is_signed<T>) return a < 0;
  return false;
}
template <class T>
DEVICE T absolute(T a) {
  return is_negative(a) ? negate(a) : a;
}
template <class T>
DEVICE T divide(T a, T b) {
  return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? negate(a) : T(a / b);
}
template <class T>
DEVICE T modulo(T a, T b) {
  return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}
template <class T>
DEVICE T floor_divide(T a, T b) {
  return subtract(divide(a, b), T(modulo(a, b) != 0 && is_negative(a) != is_negative(b)));
}
template <class T>
DEVICE T ceil_divide(T a, T b) {
  return add(divide(a, b), T(modulo(a, b) != 0 && is_negative(a) == is_negative(b)));
}
template <class T>
DEVICE T shift_left(T a, T b) {
  return Word<T>(b) < 8 * sizeof(T) ? T(Word<T>(a) << b) : T(0);
}
template <class T>
DEVICE T shift_right(T a, T b) {
  return Word<T>(b) < 8 * sizeof(T) ? T(a >> b) : T(is_negative(a) ? -1 : 0);
}

DEVICE u32 popcount(u32 a) { return __popc(a); }
DEVICE u64 popcount(u64 a) { return __popcll(a); }
DEVICE u32 countl_zero(u32 a) { return __clz(a); }
DEVICE u64 countl_zero(u64 a) { return __clzll(a); }

// a < b, in a form that neither NVRTC nor ptxas turns into a minimum.
template <class T>
DEVICE bool is_less(T a, T b) {
  if constexpr (sizeof(T) == 4) {
    asm("not.b32 %0, %0; not.b32 %1, %1;" : "+r"(a), "+r"(b));
  } else {
    asm("not.b64 %0, %0; not.b64 %1, %1;" : "+l"(a), "+l"(b));
  }
  return a > b;
}
template <class T>
DEVICE T minimum(T a, T b) {
  return a < b ? a : b;
}
template <class T>
DEVICE T maximum(T a, T b) {
  return a < b ? b : a;
}
DEVICE f32 minimum(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f32 maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f64 minimum(f64 a, f64 b) { return a != a || b != b ? a + b : fmin(a, b); }
DEVICE f64 maximum(f64 a, f64 b) { return a != a || b != b ? a + b : fmax(a, b); }

// Truncates and saturates; NaN gives 0. The hardware saturates, but only to 32 and 64 bits.
template <class To, class From>
DEVICE To to_integer(From value) {
  constexpr bool single = sizeof(From) == 4;
  if (value != value) return 0;
  if constexpr (sizeof(To) == 8 && is_signed<To>) {
    return single ? __float2ll_rz(value) : __double2ll_rz(value);
  } else if constexpr (sizeof(To) == 8) {
    return single ? __float2ull_rz(value) : __double2ull_rz(value);
  } else if constexpr (is_signed<To>) {
    constexpr i32 most = (1u << (8 * sizeof(To) - 1)) - 1;
    return max(min(single ? __float2int_rz(value) : __double2int_rz(value), most), -most - 1);
  } else {
    return min(single ? __float2uint_rz(value) : __double2uint_rz(value), u32(To(-1)));
  }
}

// NVRTC has the conversions for sm_89 only since 12.1.
#define NVRTC_VERSION (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)
#define CONVERTS_8_BIT_FLOATS (__CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ >= 890 && NVRTC_VERSION >= 1201))

DEVICE f32 widen(bf16 x) { return __uint_as_float(u32(x) << 16); }
DEVICE f32 widen(tf32 x) { return __uint_as_float(u32(x) & 0xffffe000); }
DEVICE f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(u16(x)));
  return wide;
}
DEVICE f32 widen(e5m2 x) { return widen(f16(u16(x) << 8)); }
DEVICE f32 widen(e4m3 x) {
#if CONVERTS_8_BIT_FLOATS
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x)));
  return widen(f16(pair));
#else
  // Its fields fit in f16's, whose bias is 8 greater.
  const u16 sign = (u16(x) & 0x80) << 8, magnitude = u16(x) & 0x7f;
  return magnitude == 0x7f ? __uint_as_float(0x7fffffff) : widen(f16(sign | magnitude << 7)) * 256.0f;
#endif
}
// Its fields fit in f32's, whose bias is 126 greater.
DEVICE f32 widen(e2m1 x) { return __uint_as_float(i32(u32(x) << 28) >> 6 & 0x81c00000) * 0x1p126f; }
// 2^-127 and NaN both need the first bit of the fraction.
DEVICE f32 widen(e8m0 x) { return __uint_as_float(u32(x) << 23 | (u8(u32(x) + 1) < 2 ? 0x400000 : 0)); }

DEVICE u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selectors));
  return low;
}
// With two constants, ptxas would make two instructions of it.
DEVICE u32 and_or(u32 a, u32 b, u32 c) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
DEVICE u32 pack(u16 low, u16 high) {
  u32 pair;
  asm("mov.b32 %0, {%1, %2};" : "=r"(pair) : "h"(low), "h"(high));
  return pair;
}
// One instruction, where a shift and a mask would be two.
template <int Byte>
DEVICE u8 byte_of(u32 word) {
  const u32 byte = permute_bytes(word, 0, 0x4440 + Byte);
  __builtin_assume(byte < 256);
  return u8(byte);
}
template <int Half>
DEVICE u16 half_of(u32 pair) {
  u16 low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  return Half ? high : low;
}

// Before sm_90, pairs of bf16 have only an fma.
#define ON_PAIRS(name, type, ...)                                \
  DEVICE u32 name##_pair(type, u32 a, u32 b) {                   \
    asm("{ .reg .b32 c; " __VA_ARGS__ "; }" : "+r"(a) : "r"(b)); \
    return a;                                                    \
  }
ON_PAIRS(add, f16, "add.rn.f16x2 %0, %0, %1")
ON_PAIRS(subtract, f16, "sub.rn.f16x2 %0, %0, %1")
ON_PAIRS(multiply, f16, "mul.rn.f16x2 %0, %0, %1")
ON_PAIRS(add, bf16, "mov.b32 c, 0x3f803f80; fma.rn.bf16x2 %0, %1, c, %0")
ON_PAIRS(subtract, bf16, "mov.b32 c, 0xbf80bf80; fma.rn.bf16x2 %0, %1, c, %0")
ON_PAIRS(multiply, bf16, "mov.b32 c, 0x80008000; fma.rn.bf16x2 %0, %0, %1, c")

// Two conversions take one instruction. Each rounds to nearest even, and the 8-bit ones saturate.
DEVICE u32 narrow_pair(bf16, f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
DEVICE u32 narrow_pair(f16, f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
DEVICE u32 widen_pair(u16 bytes) {
#if CONVERTS_8_BIT_FLOATS
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
  return pair;
#else
  return narrow_pair(f16(), widen(e4m3(u8(bytes))), widen(e4m3(u8(bytes >> 8))));
#endif
}
DEVICE u32 round_low_bits(u32 bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}
#if CONVERTS_8_BIT_FLOATS
// The pair leaves the asm in 32 bits. Given 16, ptxas 13.0 may fuse two conversions into one packed register, and then
// take the wrong byte of it for an element that is also used alone.
DEVICE u32 narrow_pair(e4m3, f32 a, f32 b) {
  u32 pair;
  asm("{ .reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, %2, %1; cvt.u32.u16 %0, h; }" : "=r"(pair) : "f"(a), "f"(b));
  return pair;
}
DEVICE u32 narrow_pair(e5m2, f32 a, f32 b) {
  u32 pair;
  asm("{ .reg .b16 h; cvt.rn.satfinite.e5m2x2.f32 h, %2, %1; cvt.u32.u16 %0, h; }" : "=r"(pair) : "f"(a), "f"(b));
  return pair;
}
#else
template <int Mantissa, int Bias, u32 Largest>
DEVICE u8 to_eight_bits(f32 x) {
  if (x != x) return 0x7f;
  const u32 bits = __float_as_uint(fabsf(x));
  const u32 normal = round_low_bits(bits, 23 - Mantissa) - ((127 - Bias) << Mantissa);
  const u32 subnormal = __float2uint_rn(fabsf(x) * f32(1 << (Bias - 1 + Mantissa)));
  return min(bits >> 23 > 127 - Bias ? normal : subnormal, Largest) | (__float_as_uint(x) >> 31 << 7);
}
DEVICE u32 narrow_pair(e4m3, f32 a, f32 b) { return to_eight_bits<3, 7, 0x7e>(a) | to_eight_bits<3, 7, 0x7e>(b) << 8; }
DEVICE u32 narrow_pair(e5m2, f32 a, f32 b) {
  return to_eight_bits<2, 15, 0x7b>(a) | to_eight_bits<2, 15, 0x7b>(b) << 8;
}
#endif
DEVICE e2m1 to_e2m1(f32 x) {
  // The last place of 2^22 is 0.5, so adding it rounds the subnormal numbers.
  const f32 size = fminf(fabsf(x), 6);
  const u32 code = size < 1 ? __float_as_uint(size + 0x1p22f) & 3 : round_low_bits(__float_as_uint(size), 22) - 252;
  return e2m1(x != x ? 0 : code | __float_as_uint(x) >> 31 << 3);
}
DEVICE e8m0 to_e8m0(f32 x) {
  const u32 bits = __float_as_uint(x) & 0x7fffffff;
  return e8m0(x != x ? 0xff : bits < 0x600000 ? 0 : min((bits + 0x400000) >> 23, 0xfeu));
}
template <class T>
DEVICE T narrow(f32 x) {
  if constexpr (sizeof(T) == 2) return T(half_of<0>(narrow_pair(T(), x, x)));
  return T(narrow_pair(T(), x, x));
}
template <>
DEVICE tf32 narrow<tf32>(f32 x) {
  return tf32(x != x ? 0x7fffe000 : round_low_bits(__float_as_uint(x), 13) << 13);
}
template <>
DEVICE e2m1 narrow<e2m1>(f32 x) {
  return to_e2m1(x);
}
template <>
DEVICE e8m0 narrow<e8m0>(f32 x) {
  return to_e8m0(x);
}

// These flush subnormal numbers to zero.
#define APPROXIMATE(name, instruction)         \
  DEVICE f32 approximate_##name(f32 x) {       \
    asm(instruction ".f32 %0, %0;" : "+f"(x)); \
    return x;                                  \
  }
APPROXIMATE(exp2, "ex2.approx.ftz")
APPROXIMATE(log2, "lg2.approx.ftz")
APPROXIMATE(sqrt, "sqrt.approx.ftz")
APPROXIMATE(rsqrt, "rsqrt.approx.ftz")
APPROXIMATE(sin, "sin.approx.ftz")
APPROXIMATE(cos, "cos.approx.ftz")
APPROXIMATE(tanh, "tanh.approx")
APPROXIMATE(reciprocal, "rcp.approx.ftz")
DEVICE f32 approximate_exp(f32 x) { return approximate_exp2(x * 1.442695041f); }
DEVICE f32 approximate_log(f32 x) { return approximate_log2(x) * 0.6931471806f; }
DEVICE f32 approximate_divide(f32 a, f32 b) { return a * approximate_reciprocal(b); }

// A refined reciprocal and one correction round a quotient exactly, unless a step overflows, which gives NaN, or
// underflows, which takes a tiny dividend or quotient. One branch tests for those, where `/` has one for each element.
template <int Count>
DEVICE void divide_group(f32 (&quotients)[Count], const f32 (&a)[Count], const f32 (&b)[Count]) {
  f32 least = 1;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const f32 rough = approximate_reciprocal(b[i]), inverse = fmaf(rough, fmaf(-b[i], rough, 1), rough);
    const f32 guess = a[i] * inverse;
    quotients[i] = fmaf(inverse, fmaf(-b[i], guess, a[i]), guess);
    least = minimum(least, minimum(fabsf(a[i]), fabsf(quotients[i])));
  }
  if (__builtin_expect(least >= 0x1p-100f, true)) return;
#pragma unroll
  for (int i = 0; i < Count; ++i) quotients[i] = a[i] / b[i];
}
