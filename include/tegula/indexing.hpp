// Indexing inside a tile. An index or offset outside the tile is a bounds error, as it is in a tensor.
#pragma once

#include <tegula/shaping.hpp>

namespace tegula {
namespace detail {

template <class Index>
constexpr void check_index() {
  static_assert(Traced<Index> ? Integer<ElementOf<Index>> : !Floating<decltype(unwrapped(std::declval<Index>()))>,
                "tegula: an index must be an integer");
}

}  // namespace detail

namespace qualified {

/// Along `axis`, the elements of `x` at the positions in `index`. On the other axes the two broadcast. An element that
/// `mask` turns off is 0, and its position is not checked.
template <class T, int Rank, class Index, int IndexRank, class Mask = bool>
[[nodiscard]] Tile<T, Rank> take_along_axis(const Tile<T, Rank>& x, const Tile<Index, IndexRank>& index,
                                            detail::Axis axis = -1, const Mask& mask = true,
                                            SourceLocation where = here()) {
  using namespace detail;
  check_index<Tile<Index, IndexRank>>();
  static_assert(
      IndexRank == Rank && OperandTraits<Mask>::rank <= Rank,
      "tegula: wrong tile rank: take_along_axis needs indices of the tile's rank; use tg::expand_dims or tg::take");
  return adopt<T, Rank>(trace::take_along_axis(variable_of(x), variable_of(index), axis, mask_operand(mask), where));
}

/// `x` with `axis` replaced by the axes of `index`, a tile or a number, which holds positions along it. `mask`
/// broadcasts to `index`.
template <class T, int Rank, detail::TileOrNumber Index, class Mask = bool>
[[nodiscard]] auto take(const Tile<T, Rank>& x, const Index& index, detail::Axis axis, const Mask& mask = true,
                        SourceLocation where = here()) {
  using namespace detail;
  check_index<Index>();
  return adopt<T, Rank - 1 + OperandTraits<Index>::rank>(
      trace::take(variable_of(x), operand(index), axis, mask_operand(mask), where));
}
/// The same among all elements, in row-major order.
template <class T, int Rank, detail::TileOrNumber Index>
[[nodiscard]] auto take(const Tile<T, Rank>& x, const Index& index, SourceLocation where = here()) {
  return take(ravel(x, where), index, 0, true, where);
}

/// Python's `x[begin:end:step]` along `axis`, which must not be empty.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> slice(const Tile<T, Rank>& x, detail::Axis axis, detail::Count begin, detail::Count end,
                                  detail::Count step = 1, SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::slice(detail::variable_of(x), axis, begin, end, step, where));
}

/// The part of `x` that has `shape` and starts at `offset`, which is `tg::indices(...)` of numbers or Scalars.
template <class T, int Rank, class Offset>
[[nodiscard]] Tile<T, Rank> extract_at(const Tile<T, Rank>& x, const std::type_identity_t<TileShape<Rank>>& shape,
                                       const Offset& offset, SourceLocation where = here()) {
  const auto start = detail::as_indices<Rank>(offset);
  static_assert(decltype(start)::rank == 0, "tegula: an index must be an integer Scalar");
  return detail::adopt<T, Rank>(detail::trace::extract_at(detail::variable_of(x), shape, start.operands, where));
}

/// A copy of `x` that has `part` at `offset`.
template <class T, int Rank, class U, int PartRank, class Offset>
[[nodiscard]] Tile<T, Rank> update_at(const Tile<T, Rank>& x, const Tile<U, PartRank>& part, const Offset& offset,
                                      SourceLocation where = here()) {
  using namespace detail;
  check_alike<Tile<T, Rank>, Tile<U, (PartRank < Rank ? Rank : PartRank)>>();
  const auto start = as_indices<Rank>(offset);
  static_assert(decltype(start)::rank == 0, "tegula: an index must be an integer Scalar");
  return adopt<T, Rank>(trace::update_at(variable_of(x), variable_of(part), start.operands, where));
}

/// Reverses the elements along `axis`.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> flip(const Tile<T, Rank>& x, detail::Axis axis, SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::flip(detail::variable_of(x), axis, where));
}
/// Along every axis.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> flip(const Tile<T, Rank>& x, SourceLocation where = here()) {
  Tile<T, Rank> flipped(x, where);
  for (int axis = 0; axis < Rank; ++axis) flipped = flip(flipped, axis, where);
  return flipped;
}

/// Moves each element `shift` places on along `axis`. Those that pass one end come in at the other.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> roll(const Tile<T, Rank>& x, detail::Index shift, detail::Axis axis,
                                 SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::roll(detail::variable_of(x), shift.value, axis, where));
}
/// The same among all elements, in row-major order.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> roll(const Tile<T, Rank>& x, detail::Index shift, SourceLocation where = here()) {
  return reshape(roll(ravel(x, where), shift, 0, where), x.shape(where), where);
}

}  // namespace qualified

}  // namespace tegula
