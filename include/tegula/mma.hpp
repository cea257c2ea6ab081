// Matrix multiplication.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

/// The type in which products of T are summed: f32 for floats and i32 for integers, or T itself if that is wider.
template <class T>
using Accumulator = std::conditional_t<sizeof(T) == 8, std::conditional_t<detail::Floating<T>, double, std::int64_t>,
                                       std::conditional_t<detail::Floating<T>, float, std::int32_t>>;

namespace detail {

template <class T>
inline constexpr bool is_for_blocks = std::is_same_v<T, e2m1> || std::is_same_v<T, e8m0>;

template <class T, class Scale>
inline constexpr bool is_scaled_by =
    std::is_same_v<Scale, e8m0> ? std::is_same_v<T, e2m1> || std::is_same_v<T, e4m3> || std::is_same_v<T, e5m2>
                                : std::is_same_v<T, e2m1>&& std::is_same_v<Scale, e4m3>;

template <class A, int RankA, class B, int RankB>
auto multiply(const Tile<A, RankA>& a, const Tile<B, RankB>& b, const trace::Operand& start, bool is_approximate,
              SourceLocation where) {
  static_assert(dtype_of<A> == dtype_of<B> || (sizeof(A) == 1 && sizeof(B) == 1 && Floating<A> == Floating<B>),
                "tegula: the element types differ; convert one operand with tg::cast");
  static_assert((RankA == 2 || RankA == 3) && (RankB == 2 || RankB == 3),
                "tegula: wrong tile rank: mma takes matrices, or batches of them; use tg::expand_dims or tg::reshape");
  static_assert(!is_for_blocks<A> && !is_for_blocks<B>,
                "tegula: mma does not take e2m1 or e8m0; use tg::mma_scaled, or convert them with tg::cast");
  check_element<Wants::numbers, A>();
  return adopt<Accumulator<A>, (RankA > RankB ? RankA : RankB)>(
      trace::mma(variable_of(a), variable_of(b), start, dtype_of<Accumulator<A>>, is_approximate, where));
}

template <class A, int Rank, class ScalesOfA, class B, class ScalesOfB>
Tile<float, Rank> multiply_scaled(const Tile<A, Rank>& a, const ScalesOfA& a_scales, const B& b,
                                  const ScalesOfB& b_scales, const trace::Operand& start, SourceLocation where) {
  using Scale = ElementOf<ScalesOfA>;
  static_assert(std::is_same_v<Scale, ElementOf<ScalesOfB>>,
                "tegula: the element types differ: mma_scaled takes scales of one type");
  static_assert((Rank == 2 || Rank == 3) && ScalesOfA::rank == Rank && B::rank == Rank && ScalesOfB::rank == Rank,
                "tegula: wrong tile rank: mma_scaled takes matrices, or batches of them");
  static_assert(is_scaled_by<A, Scale> && is_scaled_by<ElementOf<B>, Scale>,
                "tegula: mma_scaled takes e2m1 with e4m3 or e8m0 scales, or e4m3 or e5m2 with e8m0 scales; packed "
                "bytes need tg::unpack first");
  return adopt<float, Rank>(
      trace::mma_scaled(variable_of(a), variable_of(a_scales), variable_of(b), variable_of(b_scales), start, where));
}

}  // namespace detail

/// accumulator + a @ b, for [M, K] and [K, N]; either may have a batch in front, which broadcasts. The two have
/// one element type, but the 8-bit floats may be mixed, and so may the 8-bit integers.
template <class A, int RankA, class B, int RankB, class C, int RankC>
[[nodiscard]] auto mma(const Tile<A, RankA>& a, const Tile<B, RankB>& b, const Tile<C, RankC>& accumulator,
                       SourceLocation where = here()) {
  static_assert(RankC == (RankA > RankB ? RankA : RankB),
                "tegula: wrong tile rank: the accumulator must have the operands' rank");
  return detail::multiply(a, b, detail::operand_of_type<Accumulator<A>>(accumulator), false, where);
}

/// a @ b.
template <class A, int RankA, class B, int RankB>
[[nodiscard]] auto mma(const Tile<A, RankA>& a, const Tile<B, RankB>& b, SourceLocation where = here()) {
  return detail::multiply(a, b, detail::Literal(0), false, where);
}

namespace approximate {

/// Leaves the accumulator of 8-bit floats in the tensor cores, which is faster. Hopper's and Ada's keep about 14 bits
/// of it, so the error grows with K. For other types it is the ordinary mma.
template <class A, int RankA, class B, int RankB, class C, int RankC>
[[nodiscard]] auto mma(const Tile<A, RankA>& a, const Tile<B, RankB>& b, const Tile<C, RankC>& accumulator,
                       SourceLocation where = here()) {
  static_assert(RankC == (RankA > RankB ? RankA : RankB),
                "tegula: wrong tile rank: the accumulator must have the operands' rank");
  return detail::multiply(a, b, detail::operand_of_type<Accumulator<A>>(accumulator), true, where);
}

}  // namespace approximate

/// accumulator + (a * a_scales) @ (b * b_scales), where each scale serves a block of neighbours along K: the scales
/// are [M, K / block] and [K / block, N]. e2m1 takes e4m3 scales in blocks of 16 (NVFP4), whose signs are ignored, or
/// e8m0 scales in blocks of 16 or 32 (MXFP4). e4m3 and e5m2 take e8m0 scales in blocks of 32 (MXFP8). With those scales
/// the two factors may be of different types.
template <class A, int Rank, detail::Traced ScalesOfA, detail::Traced B, detail::Traced ScalesOfB, class C, int RankC>
[[nodiscard]] Tile<float, Rank> mma_scaled(const Tile<A, Rank>& a, const ScalesOfA& a_scales, const B& b,
                                           const ScalesOfB& b_scales, const Tile<C, RankC>& accumulator,
                                           SourceLocation where = here()) {
  static_assert(RankC == Rank, "tegula: wrong tile rank: the accumulator must have the operands' rank");
  return detail::multiply_scaled(a, a_scales, b, b_scales, detail::operand_of_type<float>(accumulator), where);
}

/// (a * a_scales) @ (b * b_scales).
template <class A, int Rank, detail::Traced ScalesOfA, detail::Traced B, detail::Traced ScalesOfB>
[[nodiscard]] Tile<float, Rank> mma_scaled(const Tile<A, Rank>& a, const ScalesOfA& a_scales, const B& b,
                                           const ScalesOfB& b_scales, SourceLocation where = here()) {
  return detail::multiply_scaled(a, a_scales, b, b_scales, detail::Literal(0), where);
}

}  // namespace tegula
