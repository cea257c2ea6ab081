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
template <int Rank, detail::TileOrNumber A, detail::TileOrNumber B>
[[nodiscard]] auto where(const Tile<bool, Rank>& condition, const A& chosen, const B& otherwise,
                         SourceLocation location = here()) {
  using namespace detail;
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
TEGULA_BINARY(pow, floats)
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

#undef TEGULA_BINARY
#undef TEGULA_UNARY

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
