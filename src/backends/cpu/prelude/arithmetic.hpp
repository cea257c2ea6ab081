// The operations whose results are the same on every device. ir/evaluate.cpp defines them.
#pragma once

/// The value that a lane has once it is cut down to the small integer type T.
template <class T, class X>
INLINE X wrap(X x) {
  constexpr int spare = 32 - 8 * sizeof(T);
  return bitcast<Lane<X>>(bitcast<u32>(x) << spare) >> spare;
}

template <class X>
INLINE X divide(X a, X b) {
  if constexpr (is_float<Lane<X>>) {
    return a / b;
  } else if constexpr (is_signed<Lane<X>>) {
    // Dividing the lowest number by -1 would trap.
    const auto is_special = (b == 0) | (b == -1);
    return is_special ? a * b : a / (is_special ? all<X>(1) : b);
  } else {
    return b == 0 ? b : a / (b == 0 ? all<X>(1) : b);
  }
}

template <class X>
INLINE X integer_remainder(X a, X b) {
  return b == 0 ? b : a - divide(a, b) * b;
}

template <class X>
INLINE X floor_divide(X a, X b) {
  return ((integer_remainder(a, b) != 0) & ((a ^ b) < 0)) ? divide(a, b) - 1 : divide(a, b);
}

template <class X>
INLINE X ceil_divide(X a, X b) {
  return ((integer_remainder(a, b) != 0) & ((a ^ b) >= 0)) ? divide(a, b) + 1 : divide(a, b);
}

// Each of these two is one instruction on x86, which g++ does not find.
template <class X>
INLINE X less_or_second(X a, X b) {
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (is_f32<X> && lanes<X> >= 4) {
    asm("vminps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
  }
#endif
  return a < b ? a : b;
}

template <class X>
INLINE X greater_or_second(X a, X b) {
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (is_f32<X> && lanes<X> >= 4) {
    asm("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
  }
#endif
  return a > b ? a : b;
}

template <class X>
INLINE X minimum(X a, X b) {
  if constexpr (is_float<Lane<X>>) {
    // The two differ only for zeros and NaNs, and joining their bits then keeps the minus sign or the NaN.
    return bitcast<Lane<X>>(bitcast<Unsigned<X>>(less_or_second(a, b)) | bitcast<Unsigned<X>>(less_or_second(b, a)));
  } else {
    return a < b ? a : b;
  }
}

template <class X>
INLINE X maximum(X a, X b) {
  if constexpr (is_float<Lane<X>>) {
    // As for the minimum, but with a minus sign only if both have it.
    const auto one = bitcast<Unsigned<X>>(greater_or_second(a, b)),
               other = bitcast<Unsigned<X>>(greater_or_second(b, a));
    return bitcast<Lane<X>>((one & other) | ((one | other) & (~Unsigned<X>() >> 1)));
  } else {
    return a < b ? b : a;
  }
}

template <class X>
INLINE X magnitude(X x) {
  if constexpr (is_float<Lane<X>>) {
    return bitcast<Lane<X>>(bitcast<Unsigned<X>>(x) & (~Unsigned<X>() >> 1));
  } else {
    return x < 0 ? -x : x;
  }
}

/// `x`, negated if `sign` has a minus sign.
template <class X>
INLINE X times_sign(X x, X sign) {
  return bitcast<Lane<X>>(bitcast<Unsigned<X>>(x) ^ (bitcast<Unsigned<X>>(sign) & ~(~Unsigned<X>() >> 1)));
}

template <class X>
INLINE X shift_left(X a, X b) {
  constexpr int last = 8 * sizeof(Lane<X>) - 1;
  const auto count = bitcast<Unsigned<X>>(b);
  return count > last ? X{} : bitcast<Lane<X>>(bitcast<Unsigned<X>>(a) << (count & last));
}

template <class X>
INLINE X shift_right(X a, X b) {
  constexpr int last = 8 * sizeof(Lane<X>) - 1;
  return bitcast<Unsigned<X>>(b) > last ? a >> last >> 1 : a >> (b & last);
}

/// A float as the integer type T, in lanes of type To.
template <class T, class To, class X>
INLINE Like<To, X> saturate(X x) {
  constexpr int digits = 8 * sizeof(T) - (is_signed<T> ? 1 : 0);
  constexpr To highest = static_cast<To>(~u64() >> (64 - digits));
  constexpr Lane<X> limit = Lane<X>(u64(1) << (digits - 1)) * 2, lowest = is_signed<T> ? -limit : 0;
  const X inside = x < limit ? (x > lowest ? x : all<X>(lowest)) : X{};
  return where(mask(x >= limit), splat<lanes<X>>(highest), convert<To>(inside));
}

/// A narrow float of `Exponent` and `Mantissa` bits, as an f32.
template <int Exponent, int Mantissa, class X>
INLINE Like<f32, X> widen(X x) {
  constexpr u32 sign = 1u << (Exponent + Mantissa), bias = (1u << (Exponent - 1)) - 1;
  if constexpr (Mantissa == 0) {  // 2^-127 and NaN both need the first bit of the fraction
    return bitcast<f32>(((x + 1) & 0xfe) == 0 ? x << 23 | 0x400000 : x << 23);
  } else if constexpr (Exponent == 2) {  // a subnormal f32 on the way would be slow
    const X code = x & 7;
    return bitcast<f32>((code < 2 ? code * 0x3f000000 : (code + 252) << 22) | (x & 8) << 28);
  } else if constexpr (Exponent == 8) {
    return bitcast<f32>(Mantissa == 7 ? x << 16 : x >> 13 << 13);
#ifdef __F16C__
  } else if constexpr (Mantissa == 10 && lanes<X> >= 8) {
    Like<f32, X> wide;
    asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(convert<u16>(x)));
    return wide;
#endif
  } else {
    constexpr u32 first_special = Exponent == 4 ? sign - 1 : sign - (1u << Mantissa);
    const X code = x & (sign - 1), moved = code << (23 - Mantissa);
    const X finite = bitcast<u32>(bitcast<f32>(moved) * bitcast<f32>((254 - bias) << 23));
    return bitcast<f32>((code < first_special ? finite : moved | 0x7f800000) | (x & sign)
                                                                                   << (31 - Exponent - Mantissa));
  }
}

/// Rounds to nearest even. The one-byte types saturate.
template <int Exponent, int Mantissa, class X>
INLINE Like<u32, X> narrow(X x) {
  using U = Like<u32, X>;
  constexpr int dropped = 23 - Mantissa;
  constexpr u32 sign = 1u << (Exponent + Mantissa), bias = (1u << (Exponent - 1)) - 1;
  const auto round = [](U bits) { return (bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped; };
  if constexpr (Mantissa == 0) {
    const U bits = bitcast<u32>(magnitude(x));
    return x != x ? all<U>(0xff) : bits < 0x600000 ? U{} : minimum((bits + 0x400000) >> 23, all<U>(0xfe));
  } else if constexpr (Exponent == 8) {
    return (x != x ? all<U>(sign - 1) : round(bitcast<u32>(x))) << (Mantissa == 7 ? 0 : dropped);
#ifdef __F16C__
  } else if constexpr (Mantissa == 10 && lanes<X> >= 8) {
    Like<u16, X> half;
    asm("vcvtps2ph $0, %1, %0" : "=v"(half) : "v"(x));
    return convert<u32>(half);
#endif
  } else {
    constexpr u32 ceiling = Exponent == 2   ? sign - 1
                            : Exponent == 4 ? sign - 2
                                            : sign - (1u << Mantissa) - (Mantissa == 2 ? 1 : 0);
    // The last place of this float is that of the narrow type's subnormal numbers, so adding it rounds them.
    constexpr u32 aligner = (151 - bias - Mantissa) << 23;
    const U bits = bitcast<u32>(magnitude(x));
    const U code = bits < (128 - bias) << 23 ? bitcast<u32>(magnitude(x) + bitcast<f32>(aligner)) - aligner
                                             : round(bits) - ((127 - bias) << Mantissa);
    return x != x ? all<U>(Exponent == 2 ? 0 : sign - 1)
                  : minimum(code, all<U>(ceiling)) | (bitcast<u32>(x) >> 31) * sign;
  }
}

/// On x86, one shuffle puts each bf16 in the upper half of its lane.
template <int N>
INLINE Vector<f32, N> load_bf16(const u16* address) {
#ifdef __AVX2__
  if constexpr (N == 16) {
    Vector<f32, N> wide;
    asm("vpermw %g1, %2, %0%{%3%}%{z%}"
        : "=v"(wide)
        : "v"(load<u16, N>(address)), "v"(count_from<u32, N>(0) << 16), "Yk"(0xaaaaaaaau));
    return wide;
  } else if constexpr (N == 8) {
    Vector<f32, N> wide;
    asm("vbroadcastf128 %1, %0" : "=x"(wide) : "m"(*reinterpret_cast<const u16(*)[N]>(address)));
    asm("vpshufb %2, %1, %0" : "=x"(wide) : "x"(wide), "x"(count_from<u32, N>(0) * 0x02020000 + 0x01008080));
    return wide;
  }
#endif
  return widen<8, 7>(load<u32, N>(address));
}

#ifdef __AVX512BF16__
/// The instructions that round to bf16 would flush it.
INLINE bool has_subnormal(Vector<f32, 16> a, Vector<f32, 16> b) {
  constexpr int subnormal = 0x20;
  return __builtin_ia32_kortestzhi(__builtin_ia32_fpclassps512_mask(a, subnormal, 0xffff),
                                   __builtin_ia32_fpclassps512_mask(b, subnormal, 0xffff)) == 0;
}
#endif

template <class X>
INLINE Like<u16, X> pack_bf16(X x) {
#ifdef __AVX512BF16__
  if constexpr (lanes<X> == 16) {
    if (__builtin_expect(!has_subnormal(x, x), 1)) {
      Like<u16, X> packed;
      asm("vcvtneps2bf16 %1, %0" : "=v"(packed) : "v"(x));
      return packed;
    }
  }
#endif
#ifdef __AVX2__
  if constexpr (lanes<X> == 8) {
    const auto bits = narrow<8, 7>(x);
    Like<u16, X> packed;
    asm("vpackusdw %2, %1, %0"
        : "=x"(packed)
        : "x"(__builtin_shufflevector(bits, bits, 0, 1, 2, 3)), "x"(__builtin_shufflevector(bits, bits, 4, 5, 6, 7)));
    return packed;
  }
#endif
  return convert<u16>(narrow<8, 7>(x));
}

#ifdef __AVX2__
template <class X>
INLINE bool has_nan(X a, X b) {
  constexpr int unordered = 3;
  if constexpr (lanes<X> == 16) {
    return __builtin_ia32_cmpps512_mask(a, b, unordered, 0xffff, 4) != 0;
  } else {
    return __builtin_ia32_movmskps256(__builtin_ia32_cmpps256(a, b, unordered)) != 0;
  }
}

/// Rounds two vectors with no NaN to bf16. Their upper and lower halves are gathered first, so each step serves both.
/// With AVX2 the two take turns in the result, four lanes at a time.
template <class X>
INLINE Vector<u16, 2 * lanes<X>> round_halves(X first, X second) {
  using Halves = Vector<u16, 2 * lanes<X>>;
  using Words = Vector<u64, lanes<X> / 2>;
  const auto sorted = [](X x) {
    constexpr u64 lowers = 0x0d0c090805040100, uppers = 0x0f0e0b0a07060302;
    static constexpr u64 order[8]{lowers, uppers, lowers, uppers, lowers, uppers, lowers, uppers};
    Words words;  // in each pair, four lower halves and then their upper ones
    asm("vpshufb %2, %1, %0" : "=v"(words) : "v"(x), "v"(load<u64, lanes<Words>>(order)));
    return words;
  };
  const Words a = sorted(first), b = sorted(second);
  if constexpr (lanes<X> == 16) {
    const auto lower = Halves(__builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14));
    const auto upper = Halves(__builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15));
    return (lower | (upper & 1)) > 0x8000 ? upper + 1 : upper;
  } else {
    const auto lower = Halves(__builtin_shufflevector(a, b, 0, 4, 2, 6));
    const auto upper = Halves(__builtin_shufflevector(a, b, 1, 5, 3, 7));
    return upper - Halves(bitcast<i16>((lower | (upper & 1)) ^ 0x8000) > 0);
  }
}
#endif

/// Two whole vectors, as one.
template <class X>
INLINE Vector<u16, 2 * lanes<X>> pack_bf16(X low, X high) {
  Vector<u16, 2 * lanes<X>> packed;
#ifdef __AVX512BF16__
  if (__builtin_expect(!has_subnormal(low, high), 1)) {
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(packed) : "v"(low), "v"(high));
    return packed;
  }
#endif
#ifdef __AVX2__
  packed = round_halves(low, high);
  if constexpr (lanes<X> == 8) {
    const auto words = Vector<u64, 4>(packed);
    packed = decltype(packed)(__builtin_shufflevector(words, words, 0, 2, 1, 3));
  }
  asm volatile("" : "+v"(packed));  // g++ would move it under the branch, and rebuild its constants there each time
  if (__builtin_expect(!has_nan(low, high), 1)) return packed;
#endif
  const Like<u16, X> halves[2]{pack_bf16(low), pack_bf16(high)};
  __builtin_memcpy(&packed, halves, sizeof packed);
  return packed;
}

#if defined(__AVX2__) && !defined(__AVX512F__)
/// The even or the odd quarters of 16 lanes. Taking those of the two gives the halves back.
template <int IsOdd, class X>
INLINE X quarters_of(X low, X high) {
  constexpr int at = 4 * IsOdd;
  return __builtin_shufflevector(low, high, at, at + 1, at + 2, at + 3, at + 8, at + 9, at + 10, at + 11);
}

template <int IsOdd>
INLINE Vector<f32, 8> load_bf16_quarters(const u16* address) {
  Vector<f32, 8> wide;
  if constexpr (IsOdd) asm("vpunpckhwd %2, %1, %0" : "=x"(wide) : "x"(decltype(wide){}), "x"(load<u16, 16>(address)));
  if constexpr (!IsOdd) asm("vpunpcklwd %2, %1, %0" : "=x"(wide) : "x"(decltype(wide){}), "x"(load<u16, 16>(address)));
  return wide;
}

INLINE Vector<u16, 16> pack_bf16_quarters(Vector<f32, 8> even, Vector<f32, 8> odd) {
  auto packed = round_halves(even, odd);
  asm volatile("" : "+v"(packed));
  if (__builtin_expect(!has_nan(even, odd), 1)) return packed;
  return pack_bf16(quarters_of<0>(even, odd), quarters_of<1>(even, odd));
}
#endif

/// The greatest or least of at least a vector's worth of floats. As integers, the positive ones rise with their values
/// and the negative ones fall, and each kind ends in its NaNs.
template <int Exponent, int Mantissa, bool IsGreatest, class Bits>
INLINE f32 extreme_of(const Bits* first, i64 count) {
  using SignedBits = typename Choice<sizeof(Bits) == 2, i16, i32>::type;
  constexpr int width = vector_bytes / sizeof(Bits);
  constexpr u32 sign = 1u << (Exponent + Mantissa), infinite = sign - (1u << Mantissa);
  const auto higher = [](auto a, auto b) { return a > b ? a : b; };
  const auto lower = [](auto a, auto b) { return a < b ? a : b; };
  const auto last = load<Bits, width>(first + count - width);
  auto highs = last;
  auto signed_highs = bitcast<SignedBits>(last);
#pragma GCC unroll 2
  for (i64 index = 0; index + width <= count; index += width) {
    const auto bits = load<Bits, width>(first + index);
    highs = higher(highs, bits);
    signed_highs = higher(signed_highs, bitcast<SignedBits>(bits));
  }
  const u32 most_negative = fold(highs, higher), most_positive = Bits(fold(signed_highs, higher));
  const bool has_negative = most_negative >= sign, has_positive = most_positive < sign;
  if (most_negative > sign + infinite || (has_positive && most_positive > infinite)) return __builtin_nanf("");
  u32 winner = IsGreatest ? most_positive : most_negative;
  if (!(IsGreatest ? has_positive : has_negative)) {
    // All have the other sign, so the one nearest zero wins.
    auto lows = last;
    for (i64 index = 0; index + width <= count; index += width) lows = lower(lows, load<Bits, width>(first + index));
    winner = fold(lows, lower);
  }
  return sizeof(Bits) == 4 ? bitcast<f32>(winner) : widen<Exponent, Mantissa>(winner);
}

template <class Function, class X, class... More>
INLINE X each_lane(Function function, X x, More... more) {
  if constexpr (lanes<X> == 1) {
    return function(x, more...);
  } else {
    for (int lane = 0; lane < lanes<X>; ++lane) x[lane] = function(x[lane], more[lane]...);
    return x;
  }
}

/// The C library's function `name`, on each lane.
#define IN_C(name, ...)                           \
  each_lane(                                      \
      [](auto x, auto... more) {                  \
        if constexpr (sizeof x == 4) {            \
          return __builtin_##name##f(x, more...); \
        } else {                                  \
          return __builtin_##name(x, more...);    \
        }                                         \
      },                                          \
      __VA_ARGS__)

template <class X>
INLINE X fused(X a, X b, X c) {
#ifdef __AVX2__
  if constexpr (is_f32<X> && lanes<X> == 16) {
    return __builtin_ia32_vfmaddps512_mask(a, b, c, 0xffff, 4);
  } else if constexpr (is_f32<X> && lanes<X> == 8) {
    return __builtin_ia32_vfmaddps256(a, b, c);
  } else if constexpr (sizeof(X) >= 16 && sizeof(X) <= vector_bytes) {
    if constexpr (is_f32<X>) asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    if constexpr (!is_f32<X>) asm("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
  } else
#endif
    return IN_C(fma, a, b, c);
}

template <class X>
INLINE X square_root(X x) {
#ifdef __AVX2__
  if constexpr (sizeof(X) >= 16 && sizeof(X) <= vector_bytes) {
    if constexpr (is_f32<X>) asm("vsqrtps %0, %0" : "+v"(x));
    if constexpr (!is_f32<X>) asm("vsqrtpd %0, %0" : "+v"(x));
    return x;
  }
#endif
  return IN_C(sqrt, x);
}

template <class X>
INLINE X round_even(X x) {
  constexpr Lane<X> first_whole = is_f32<X> ? 0x1p23 : 0x1p52;
  const X size = magnitude(x);
  return size < first_whole ? times_sign(size + first_whole - first_whole, x) : x;
}

template <class X>
INLINE X round_down(X x) {
  const X nearest = round_even(x);
  return nearest > x ? nearest - 1 : nearest;
}

template <class X>
INLINE X round_up(X x) {
  return -round_down(-x);
}

INLINE u64 trip_count(i64 begin, i64 end, i64 step) {
  if (step > 0) return begin < end ? (u64(end) - u64(begin) - 1) / u64(step) + 1 : 0;
  return step < 0 && begin > end ? (u64(begin) - u64(end) - 1) / -u64(step) + 1 : 0;
}
