// Matrix products.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

/// The type in which products of T are summed: f32 for floats and i32 for integers, or T itself if that is wider.
template <class T>
using Accumulator = std::conditional_t<sizeof(T) == 8, std::conditional_t<detail::Floating<T>, double, std::int64_t>,
                                       std::conditional_t<detail::Floating<T>, float, std::int32_t>>;

namespace detail {

template <class A, int RankA, class B, int RankB>
auto multiply(const Tile<A, RankA>& a, const Tile<B, RankB>& b, const trace::Operand& start, SourceLocation where) {
  static_assert(dtype_of<A> == dtype_of<B> || (sizeof(A) == 1 && sizeof(B) == 1 && Floating<A> == Floating<B>),
                "tegula: the element types differ; convert one operand with tg::cast");
  static_assert(RankA == RankB && (RankA == 2 || RankA == 3),
                "tegula: wrong tile rank: mma takes two matrices, or two batches of them");
  check_element<Wants::numbers, A>();
  return adopt<Accumulator<A>, RankA>(
      trace::mma(variable_of(a), variable_of(b), start, dtype_of<Accumulator<A>>, where));
}

}  // namespace detail

/// accumulator + a @ b, for [M, K] and [K, N]; or for [batch, M, K] and [batch, K, N]. The two have one
/// element type, but the 8-bit floats may be mixed, and so may the 8-bit integers.
template <class A, int RankA, class B, int RankB, class C, int RankC>
[[nodiscard]] auto mma(const Tile<A, RankA>& a, const Tile<B, RankB>& b, const Tile<C, RankC>& accumulator,
                       SourceLocation where = here()) {
  static_assert(RankC == RankA, "tegula: wrong tile rank: the accumulator must have the operands' rank");
  return detail::multiply(a, b, detail::operand_of_type<Accumulator<A>>(accumulator), where);
}

/// a @ b.
template <class A, int RankA, class B, int RankB>
[[nodiscard]] auto mma(const Tile<A, RankA>& a, const Tile<B, RankB>& b, SourceLocation where = here()) {
  return detail::multiply(a, b, detail::Literal(0), where);
}

}  // namespace tegula
