// Making tiles, and rearranging their axes. A shape is a TileShape or a braced list.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {
namespace detail {

template <class First, class Second>
constexpr void check_alike() {
  static_assert(std::is_same_v<ElementOf<First>, ElementOf<Second>>,
                "tegula: the element types differ; convert one operand with tg::cast");
  static_assert(First::rank == Second::rank, "tegula: wrong tile rank: the tiles need one rank; use tg::expand_dims");
}

template <class T, int Rank, std::size_t Count>
std::array<trace::Variable, Count> variables_of(const Tile<T, Rank> (&tiles)[Count]) {
  std::array<trace::Variable, Count> variables;
  for (std::size_t index = 0; index < Count; ++index) variables[index] = variable_of(tiles[index]);
  return variables;
}

template <TileOrNumber Number>
Literal host_number(const Number& number) {
  static_assert(!Traced<Number>,
                "tegula: a tile's extents must be known while tracing; write start + tg::arange(count)");
  return operand(number).literal;
}

}  // namespace detail

/// A tile of copies of `value`, a host number or a Scalar.
template <class T, int Rank, class Value>
Tile<T, Rank> full(const TileShape<Rank>& shape, const Value& value, SourceLocation where = here()) {
  using namespace detail;
  static_assert(OperandTraits<Value>::rank == 0, "tegula: full takes a number or a Scalar; use tg::broadcast_to");
  return adopt<T, Rank>(trace::full(dtype_of<T>, shape, operand_of_type<T>(value), where));
}
template <class T, std::size_t Rank, class Value>
auto full(detail::ExtentList<Rank> shape, const Value& value, SourceLocation where = here()) {
  return full<T>(detail::tile_shape(shape), value, where);
}

template <class T, int Rank>
Tile<T, Rank> zeros(const TileShape<Rank>& shape, SourceLocation where = here()) {
  return full<T>(shape, 0, where);
}
template <class T, std::size_t Rank>
auto zeros(detail::ExtentList<Rank> shape, SourceLocation where = here()) {
  return full<T>(shape, 0, where);
}

/// Each element's own position along `axis`.
template <class T = std::int64_t, int Rank>
Tile<T, Rank> iota(const TileShape<Rank>& shape, detail::Axis axis, SourceLocation where = here()) {
  static_assert(!std::is_same_v<T, bool>, "tegula: iota needs a number type");
  return detail::adopt<T, Rank>(detail::trace::iota(dtype_of<T>, shape, axis, where));
}
template <class T = std::int64_t, std::size_t Rank>
auto iota(detail::ExtentList<Rank> shape, detail::Axis axis, SourceLocation where = here()) {
  return iota<T>(detail::tile_shape(shape), axis, where);
}
/// 0, 1, ..., count - 1.
template <class T = std::int64_t>
Tile<T, 1> iota(detail::Count count, SourceLocation where = here()) {
  return iota<T>(TileShape<1>{std::int64_t{count}}, 0, where);
}

template <class T, int Rank, int NewRank>
[[nodiscard]] Tile<T, NewRank> broadcast_to(const Tile<T, Rank>& x, const TileShape<NewRank>& shape,
                                            SourceLocation where = here()) {
  static_assert(NewRank >= Rank, "tegula: wrong tile rank: broadcasting cannot remove an axis");
  return detail::adopt<T, NewRank>(detail::trace::full(dtype_of<T>, shape, detail::operand(x), where));
}
template <class T, int Rank, std::size_t NewRank>
[[nodiscard]] auto broadcast_to(const Tile<T, Rank>& x, detail::ExtentList<NewRank> shape,
                                SourceLocation where = here()) {
  return broadcast_to(x, detail::tile_shape(shape), where);
}

/// The same elements, in row-major order, in another shape. One extent may be -1, for whatever is left.
template <class T, int Rank, int NewRank>
[[nodiscard]] Tile<T, NewRank> reshape(const Tile<T, Rank>& x, const TileShape<NewRank>& shape,
                                       SourceLocation where = here()) {
  return detail::adopt<T, NewRank>(detail::trace::reshape(detail::variable_of(x), shape, where));
}
template <class T, int Rank, std::size_t NewRank>
[[nodiscard]] auto reshape(const Tile<T, Rank>& x, detail::ExtentList<NewRank> shape, SourceLocation where = here()) {
  return reshape(x, detail::tile_shape(shape), where);
}

/// Inserts an axis of extent 1 at `axis`.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank + 1> expand_dims(const Tile<T, Rank>& x, detail::Axis axis, SourceLocation where = here()) {
  return detail::adopt<T, Rank + 1>(detail::trace::expand_dims(detail::variable_of(x), axis, where));
}

/// Removes `axis`, whose extent must be 1.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank - 1> squeeze(const Tile<T, Rank>& x, detail::Axis axis, SourceLocation where = here()) {
  return detail::adopt<T, Rank - 1>(detail::trace::squeeze(detail::variable_of(x), axis, where));
}

/// The element of a tile that has only one.
template <class T, int Rank>
Scalar<T> item(const Tile<T, Rank>& x, SourceLocation where = here()) {
  return reshape(x, TileShape<0>{}, where);
}

/// Axis `i` of the result is axis `order[i]` of `x`.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> permute(const Tile<T, Rank>& x, const std::type_identity_t<TileShape<Rank>>& order,
                                    SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::permute(detail::variable_of(x), order, where));
}

/// Reverses the axes.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> transpose(const Tile<T, Rank>& x, SourceLocation where = here()) {
  Shape order;
  for (int axis = Rank - 1; axis >= 0; --axis) order.push_back(axis);
  return permute(x, TileShape<Rank>::from(order), where);
}

/// One index for each axis, for `extract`, `gather`, `scatter` and atomics. They broadcast against each other.
template <detail::TileOrNumber... Values>
auto indices(const Values&... values) {
  return detail::make_indices(values...);
}

/// Cuts `x` into equal parts of `shape`, and takes the one at `index`. An index outside them is a bounds error.
template <class T, int Rank, class Index>
[[nodiscard]] Tile<T, Rank> extract(const Tile<T, Rank>& x, const std::type_identity_t<TileShape<Rank>>& shape,
                                    const Index& index, SourceLocation where = here()) {
  const auto position = detail::as_indices<Rank>(index);
  static_assert(decltype(position)::rank == 0, "tegula: an index must be an integer Scalar");
  return detail::adopt<T, Rank>(detail::trace::extract(detail::variable_of(x), shape, position.operands, where));
}

/// The two tiles end to end along `axis`. Their other extents must be equal.
template <class T, int Rank, class U, int OtherRank>
[[nodiscard]] Tile<T, Rank> concatenate(const Tile<T, Rank>& first, const Tile<U, OtherRank>& second, detail::Axis axis,
                                        SourceLocation where = here()) {
  using namespace detail;
  check_alike<Tile<T, Rank>, Tile<U, OtherRank>>();
  return adopt<T, Rank>(trace::concatenate(variable_of(first), variable_of(second), axis, where));
}
/// The same for a braced list of tiles.
template <class T, int Rank, std::size_t Count>
[[nodiscard]] Tile<T, Rank> concatenate(const Tile<T, Rank> (&tiles)[Count], detail::Axis axis = 0,
                                        SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::join_tiles(detail::variables_of(tiles), axis, false, where));
}

/// The bytes of each row, least significant first. Two e2m1 share a byte, the first in its low half, so a row of those
/// must have an even length.
template <class T, int Rank>
[[nodiscard]] Tile<std::uint8_t, Rank> pack(const Tile<T, Rank>& x, SourceLocation where = here()) {
  static_assert(Rank > 0, "tegula: wrong tile rank: pack needs an axis; use tg::expand_dims");
  static_assert(!std::is_same_v<T, bool>, "tegula: bool cannot be packed; convert it with tg::cast");
  return detail::adopt<std::uint8_t, Rank>(detail::trace::pack(detail::variable_of(x), where));
}

/// The elements that `pack` would turn into these bytes.
template <class T, class Byte, int Rank>
[[nodiscard]] Tile<T, Rank> unpack(const Tile<Byte, Rank>& bytes, SourceLocation where = here()) {
  static_assert(std::is_same_v<Byte, std::uint8_t>, "tegula: wrong element type: unpack takes uint8_t; use tg::pack");
  static_assert(Rank > 0, "tegula: wrong tile rank: unpack needs an axis; use tg::expand_dims");
  static_assert(!std::is_same_v<T, bool>, "tegula: bits cannot be reinterpreted as bool; compare them with 0");
  return detail::adopt<T, Rank>(detail::trace::unpack(dtype_of<T>, detail::variable_of(bytes), where));
}

namespace qualified {

template <class T, int Rank>
Tile<T, Rank> ones(const TileShape<Rank>& shape, SourceLocation where = here()) {
  return full<T>(shape, 1, where);
}
template <class T, std::size_t Rank>
auto ones(detail::ExtentList<Rank> shape, SourceLocation where = here()) {
  return full<T>(shape, 1, where);
}

/// With the shape of `x`, and its element type unless another is named.
template <class To = void, class T, int Rank, class Value>
auto full_like(const Tile<T, Rank>& x, const Value& value, SourceLocation where = here()) {
  return full<std::conditional_t<std::is_void_v<To>, T, To>>(x.shape(where), value, where);
}
template <class To = void, class T, int Rank>
auto zeros_like(const Tile<T, Rank>& x, SourceLocation where = here()) {
  return full_like<To>(x, 0, where);
}
/// It ends where `x` does, so its sum counts the elements that exist.
template <class To = void, class T, int Rank>
auto ones_like(const Tile<T, Rank>& x, SourceLocation where = here()) {
  using Result = std::conditional_t<std::is_void_v<To>, T, To>;
  return detail::adopt<Result, Rank>(
      detail::trace::with_edge_of(detail::variable_of(x), detail::variable_of(full_like<To>(x, 1, where)), where));
}

/// `begin`, `begin + step` and so on, up to but without `end`. They fix the tile's extent, so they are host numbers.
template <class T = std::int64_t, detail::TileOrNumber Begin, detail::TileOrNumber End, detail::TileOrNumber Step = int>
Tile<T, 1> arange(const Begin& begin, const End& end, const Step& step = 1, SourceLocation where = here()) {
  using namespace detail;
  check_element<Wants::numbers, T>();
  return adopt<T, 1>(trace::arange(dtype_of<T>, host_number(begin), host_number(end), host_number(step), where));
}
template <class T = std::int64_t, detail::TileOrNumber End>
Tile<T, 1> arange(const End& end, SourceLocation where = here()) {
  return arange<T>(0, end, 1, where);
}

/// The elements in row-major order, along one axis.
template <class T, int Rank>
[[nodiscard]] Tile<T, 1> ravel(const Tile<T, Rank>& x, SourceLocation where = here()) {
  return reshape(x, TileShape<1>{-1}, where);
}

template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> swapaxes(const Tile<T, Rank>& x, detail::Axis first, detail::Axis second,
                                     SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::swapaxes(detail::variable_of(x), first, second, where));
}

/// Each element `count` times in a row along `axis`.
template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> repeat(const Tile<T, Rank>& x, detail::Count count, detail::Axis axis,
                                   SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::repeat(detail::variable_of(x), count, axis, where));
}

/// Tiles of one shape, side by side along a new axis.
template <class T, int Rank, class U, int OtherRank>
[[nodiscard]] Tile<T, Rank + 1> stack(const Tile<T, Rank>& first, const Tile<U, OtherRank>& second,
                                      detail::Axis axis = 0, SourceLocation where = here()) {
  using namespace detail;
  check_alike<Tile<T, Rank>, Tile<U, OtherRank>>();
  return adopt<T, Rank + 1>(trace::join_tiles(std::array{variable_of(first), variable_of(second)}, axis, true, where));
}
template <class T, int Rank, std::size_t Count>
[[nodiscard]] Tile<T, Rank + 1> stack(const Tile<T, Rank> (&tiles)[Count], detail::Axis axis = 0,
                                      SourceLocation where = here()) {
  return detail::adopt<T, Rank + 1>(detail::trace::join_tiles(detail::variables_of(tiles), axis, true, where));
}

/// `Count` equal parts along `axis`, as in `auto [left, right] = tg::split<2>(x, 1)`.
template <int Count, class T, int Rank>
[[nodiscard]] std::array<Tile<T, Rank>, Count> split(const Tile<T, Rank>& x, detail::Axis axis = 0,
                                                     SourceLocation where = here()) {
  using namespace detail;
  static_assert(Count > 0, "tegula: split needs at least one part");
  return [&]<int... Which>(std::integer_sequence<int, Which...>) {
    return std::array<Tile<T, Rank>, Count>{adopt<T, Rank>(trace::split(variable_of(x), axis, Count, Which, where))...};
  }
  (std::make_integer_sequence<int, Count>());
}
/// The tiles that `stack` would join into `x`, whose extent along `axis` must be `Count`.
template <int Count, class T, int Rank>
[[nodiscard]] std::array<Tile<T, Rank - 1>, Count> unstack(const Tile<T, Rank>& x, detail::Axis axis = 0,
                                                           SourceLocation where = here()) {
  using namespace detail;
  return [&]<int... Which>(std::integer_sequence<int, Which...>) {
    return std::array<Tile<T, Rank - 1>, Count>{
        adopt<T, Rank - 1>(trace::unstack(variable_of(x), axis, Count, Which, where))...};
  }
  (std::make_integer_sequence<int, Count>());
}
template <class T, int Rank, std::integral... Numbers>
std::array<Tile<T, Rank>, 2> split(const Tile<T, Rank>& x, Numbers...) {
  static_assert(detail::never<T>, "tegula: the number of parts is a template argument, as in tg::split<2>(x, axis)");
  return {x, x};
}

}  // namespace qualified

}  // namespace tegula
