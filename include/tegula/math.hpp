// Element-wise functions. Their operands broadcast, and any but one of them may be a host number.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

/// Converts each element. Integers wrap; floats round once, to nearest even; and float to integer truncates and
/// saturates.
template <class To, class T, int Rank>
[[nodiscard]] Tile<To, Rank> cast(const Tile<T, Rank>& x, SourceLocation where = here()) {
  using namespace detail;
  return adopt<To, Rank>(trace::convert(OpCode::cast, dtype_of<To>, variable_of(x), where));
}

/// The same, rounding in the given direction wherever the value is not exact in `To`.
template <class To, class T, int Rank>
[[nodiscard]] Tile<To, Rank> cast(const Tile<T, Rank>& x, Rounding rounding, SourceLocation where = here()) {
  return detail::adopt<To, Rank>(detail::trace::cast_rounded(dtype_of<To>, detail::variable_of(x), rounding, where));
}

/// The same bits as another type of the same size.
template <class To, class T, int Rank>
[[nodiscard]] Tile<To, Rank> bitcast(const Tile<T, Rank>& x, SourceLocation where = here()) {
  using namespace detail;
  static_assert(sizeof(To) == sizeof(T), "tegula: bitcast needs two types of one size");
  static_assert(!std::is_same_v<To, bool>, "tegula: bits cannot be reinterpreted as bool; compare them with 0");
  return adopt<To, Rank>(trace::convert(OpCode::bitcast, dtype_of<To>, variable_of(x), where));
}

/// `chosen` where the condition holds, `otherwise` elsewhere. Two host numbers give their common C++ type.
template <class Flag, int Rank, detail::TileOrNumber A, detail::TileOrNumber B>
[[nodiscard]] auto where(const Tile<Flag, Rank>& condition, const A& chosen, const B& otherwise,
                         SourceLocation location = here()) {
  using namespace detail;
  check_element<Wants::booleans, Flag>();
  using T =
      typename std::conditional_t<Traced<A> || Traced<B>, Promotion<A, B>,
                                  std::common_type<decltype(unwrapped(chosen)), decltype(unwrapped(otherwise))>>::type;
  return adopt<T, broadcast_rank<Tile<bool, Rank>, A, B>>(trace::elementwise(
      OpCode::select, dtype_of<T>, {operand(condition), operand(chosen), operand(otherwise)}, location));
}

/// a * b + c, with no rounding of the product.
template <class A, class B, class C>
requires detail::TileOperands<A, B, C>
[[nodiscard]] auto fma(const A& a, const B& b, const C& c, SourceLocation where = here()) {
  return detail::apply<detail::OpCode::fma, detail::Wants::floats>(where, a, b, c);
}

#define TEGULA_BINARY(name, wants)                                                 \
  template <class A, class B>                                                      \
  requires detail::TileOperands<A, B>                                              \
  [[nodiscard]] auto name(const A& a, const B& b, SourceLocation where = here()) { \
    return detail::apply<detail::OpCode::name, detail::Wants::wants>(where, a, b); \
  }

#define TEGULA_UNARY(name, wants)                                                           \
  template <class T, int Rank>                                                              \
  [[nodiscard]] Tile<T, Rank> name(const Tile<T, Rank>& x, SourceLocation where = here()) { \
    return detail::apply<detail::OpCode::name, detail::Wants::wants>(where, x);             \
  }

// NaN if either operand is; +0 counts as greater than -0.
TEGULA_BINARY(minimum, anything)
TEGULA_BINARY(maximum, anything)
// Quotients rounded down and up; 0 for a zero divisor.
TEGULA_BINARY(floor_divide, integers)
TEGULA_BINARY(ceil_divide, integers)

TEGULA_BINARY(atan2, floats)

TEGULA_UNARY(abs, numbers)
TEGULA_UNARY(exp, floats)
TEGULA_UNARY(exp2, floats)
TEGULA_UNARY(log, floats)
TEGULA_UNARY(log2, floats)
TEGULA_UNARY(sqrt, floats)
TEGULA_UNARY(rsqrt, floats)
TEGULA_UNARY(sin, floats)
TEGULA_UNARY(cos, floats)
TEGULA_UNARY(tan, floats)
TEGULA_UNARY(asin, floats)
TEGULA_UNARY(acos, floats)
TEGULA_UNARY(atan, floats)
TEGULA_UNARY(sinh, floats)
TEGULA_UNARY(cosh, floats)
TEGULA_UNARY(tanh, floats)
TEGULA_UNARY(asinh, floats)
TEGULA_UNARY(acosh, floats)
TEGULA_UNARY(atanh, floats)
TEGULA_UNARY(erf, floats)
TEGULA_UNARY(floor, floats)
TEGULA_UNARY(ceil, floats)
// To the nearest integer, ties to even.
TEGULA_UNARY(rint, floats)

namespace qualified {

TEGULA_UNARY(log1p, floats)
TEGULA_UNARY(expm1, floats)
TEGULA_UNARY(erfc, floats)

}  // namespace qualified

#undef TEGULA_BINARY
#undef TEGULA_UNARY

/// Powers of integers wrap. A negative power of one is truncated, as a quotient is.
template <class A, class B>
requires detail::TileOperands<A, B>
[[nodiscard]] auto pow(const A& base, const B& exponent, SourceLocation where = here()) {
  using namespace detail;
  if constexpr (Floating<Promoted<A, B>>) {
    return apply<OpCode::pow, Wants::floats>(where, base, exponent);
  } else {
    return derive<trace::Derived::pow, Wants::numbers>(where, base, exponent);
  }
}

namespace qualified {

/// Rounds each element to one of the two nearest numbers of `To`, with chances that make the mean exact. `bits` are
/// random, as from `random_bits`.
template <class To, class T, int Rank, class Word, int BitsRank>
[[nodiscard]] auto stochastic_round(const Tile<T, Rank>& x, const Tile<Word, BitsRank>& bits,
                                    SourceLocation where = here()) {
  using namespace detail;
  check_element<Wants::floats, T>();
  static_assert(std::is_same_v<Word, std::uint32_t>,
                "tegula: stochastic_round takes uint32_t bits; use tg::random_bits");
  static_assert(!std::is_same_v<To, bool> && !std::is_same_v<To, e8m0>,
                "tegula: stochastic_round gives neither bool nor e8m0");
  return adopt<To, (Rank > BitsRank ? Rank : BitsRank)>(
      trace::stochastic_round(dtype_of<To>, variable_of(x), variable_of(bits), where));
}

/// `minimum(maximum(x, low), high)`.
template <class X, class Low, class High>
requires detail::TileOperands<X, Low, High>
[[nodiscard]] auto clip(const X& x, const Low& low, const High& high, SourceLocation where = here()) {
  return detail::derive<detail::trace::Derived::clip, detail::Wants::numbers>(where, x, low, high);
}

#define TEGULA_BINARY(name, wants)                                                          \
  template <class A, class B>                                                               \
  requires detail::TileOperands<A, B>                                                       \
  [[nodiscard]] auto name(const A& a, const B& b, SourceLocation where = here()) {          \
    return detail::derive<detail::trace::Derived::name, detail::Wants::wants>(where, a, b); \
  }

#define TEGULA_UNARY(name, wants)                                                        \
  template <class T, int Rank>                                                           \
  [[nodiscard]] auto name(const Tile<T, Rank>& x, SourceLocation where = here()) {       \
    return detail::derive<detail::trace::Derived::name, detail::Wants::wants>(where, x); \
  }

/// The magnitude of `a` with the sign of `b`.
TEGULA_BINARY(copysign, floats)
/// The upper half of the exact product, which has twice the operands' bits.
TEGULA_BINARY(multiply_high, integers)

TEGULA_UNARY(sigmoid, floats)
TEGULA_UNARY(trunc, floats)
/// -1, 0 or 1, or NaN for a NaN.
TEGULA_UNARY(sign, numbers)
TEGULA_UNARY(signbit, numbers)
TEGULA_UNARY(isnan, anything)
TEGULA_UNARY(isinf, anything)
TEGULA_UNARY(isfinite, anything)
/// How many bits are set.
TEGULA_UNARY(popcount, integers)
/// How many bits are clear above the highest that is set.
TEGULA_UNARY(countl_zero, integers)

#undef TEGULA_BINARY
#undef TEGULA_UNARY

}  // namespace qualified

/// Faster and less exact forms, for f32 and narrower floats. The manual gives their errors.
namespace approximate {

#define TEGULA_APPROXIMATE(name)                                                               \
  template <detail::Floating T, int Rank>                                                      \
  [[nodiscard]] Tile<T, Rank> name(const Tile<T, Rank>& x, SourceLocation where = here()) {    \
    using namespace detail;                                                                    \
    return adopt<T, Rank>(trace::approximate(OpCode::name, dtype_of<T>, {operand(x)}, where)); \
  }

TEGULA_APPROXIMATE(exp)
TEGULA_APPROXIMATE(exp2)
TEGULA_APPROXIMATE(log)
TEGULA_APPROXIMATE(log2)
TEGULA_APPROXIMATE(sqrt)
TEGULA_APPROXIMATE(rsqrt)
TEGULA_APPROXIMATE(sin)
TEGULA_APPROXIMATE(cos)
TEGULA_APPROXIMATE(tanh)

#undef TEGULA_APPROXIMATE

template <class A, class B>
requires detail::TileOperands<A, B>
[[nodiscard]] auto divide(const A& a, const B& b, SourceLocation where = here()) {
  using namespace detail;
  using T = Promoted<A, B>;
  check_element<Wants::floats, T>();
  return adopt<T, broadcast_rank<A, B>>(
      trace::approximate(OpCode::divide, dtype_of<T>, {operand(a), operand(b)}, where));
}

}  // namespace approximate
}  // namespace tegula
