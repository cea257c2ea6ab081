// The kinds of parameter that a kernel takes, and the loads and stores that each allows.
#pragma once

#include <tegula/tile.hpp>
#include <utility>

namespace tegula {

/// A value that is known while the kernel is traced. Each distinct value gets code of its own.
template <class T>
class Const {
  static_assert(detail::Element<T> || std::is_enum_v<T>, "tegula: Const takes a number, a bool or an enumeration");

 public:
  constexpr Const(T value) : value_(value) {}
  constexpr T value() const { return value_; }
  constexpr operator T() const { return value_; }

 private:
  T value_;
};

template <class T, int Rank>
class Out;

namespace detail {

template <int>
using IndexOnAxis = Index;
template <int Rank>
using Axes = std::make_integer_sequence<int, Rank>;

template <class T, int Rank, class Value>
trace::Operand stored_operand(const Value& value) {
  static_assert(OperandTraits<Value>::rank <= Rank,
                "tegula: wrong tile rank: the tile has more axes than the output; use tg::squeeze or tg::reshape");
  return operand_of_type<T>(value);
}

template <class... Positions>
std::array<trace::Operand, sizeof...(Positions)> operands_of(const Positions&... index) {
  return {index.value...};
}

inline trace::Tiling by_element(trace::Tiling tiling) {
  tiling.addressing = Addressing::element;
  return tiling;
}

template <int Rank>
class TileGrid : Unassignable {
 public:
  explicit TileGrid(const trace::Tiling& tiling) : tiling_(tiling) {}

  /// How many tiles lie along `axis`, a ragged last one included.
  Scalar<std::int64_t> tiles(Axis axis, SourceLocation where = here()) const {
    return adopt<std::int64_t, 0>(trace::tile_count(tiling_, axis, where));
  }
  TileShape<Rank> tile_shape() const { return TileShape<Rank>::from(tiling_.tile); }
  std::int64_t tile_extent(Axis axis, SourceLocation where = here()) const {
    return trace::extent_of(tiling_.tile, axis, where);
  }

  friend const trace::Tiling& tiling_of(const TileGrid& tiles) { return tiles.tiling_; }

 private:
  trace::Tiling tiling_;
};

template <class T, int Rank, class = Axes<Rank>>
class TileReader;

template <class T, int Rank, int... Each>
class TileReader<T, Rank, std::integer_sequence<int, Each...>> : public TileGrid<Rank> {
 public:
  using TileGrid<Rank>::TileGrid;

  /// Elements past a ragged edge read as the padding. A tile wholly outside is a bounds error.
  Tile<T, Rank> load(IndexOnAxis<Each>... index, SourceLocation where = here()) const {
    return adopt<T, Rank>(trace::load_tile(tiling_of(*this), operands_of(index...), where));
  }
  /// True in the elements of that tile that are not padding.
  Tile<bool, Rank> valid(IndexOnAxis<Each>... index, SourceLocation where = here()) const {
    return adopt<bool, Rank>(trace::valid_in_tile(tiling_of(*this), operands_of(index...), where));
  }

  /// The tile whose first element is at `offset`. Any offset will do: whatever lies outside reads as the padding.
  Tile<T, Rank> load_at(IndexOnAxis<Each>... offset, SourceLocation where = here()) const {
    return adopt<T, Rank>(trace::load_tile(by_element(tiling_of(*this)), operands_of(offset...), where));
  }
  Tile<bool, Rank> valid_at(IndexOnAxis<Each>... offset, SourceLocation where = here()) const {
    return adopt<bool, Rank>(trace::valid_in_tile(by_element(tiling_of(*this)), operands_of(offset...), where));
  }
};

template <class T, int Rank, class = Axes<Rank>>
class TileWriter;

template <class T, int Rank, int... Each>
class TileWriter<T, Rank, std::integer_sequence<int, Each...>> : public TileReader<T, Rank> {
 public:
  using TileReader<T, Rank>::TileReader;

  /// Elements outside the piece are dropped. A tile wholly outside it, or past the tensor's edge, is a bounds error.
  template <class Value>
  void store(const Value& value, IndexOnAxis<Each>... index, SourceLocation where = here()) const {
    trace::store_tile(tiling_of(*this), stored_operand<T, Rank>(value), operands_of(index...), where);
  }
  /// Stores with the first element at `offset` in the piece. Elements outside the piece are dropped.
  template <class Value>
  void store_at(const Value& value, IndexOnAxis<Each>... offset, SourceLocation where = here()) const {
    trace::store_tile(by_element(tiling_of(*this)), stored_operand<T, Rank>(value), operands_of(offset...), where);
  }
};

template <class T, int Rank>
class TensorParameter : Unassignable {
  static_assert(Element<T>, "tegula: this is not an element type");
  static_assert(Rank >= 0 && Rank <= max_rank, "tegula: a tensor has at most 6 axes");

 public:
  using value_type = T;
  static constexpr int rank = Rank;

  explicit TensorParameter(trace::Parameter parameter) : parameter_(parameter) {}

  /// The whole tensor's extent.
  Scalar<std::int64_t> extent(Axis axis, SourceLocation where = here()) const {
    return adopt<std::int64_t, 0>(trace::extent(parameter_, axis, where));
  }

  friend trace::Parameter parameter_of(const TensorParameter& tensor) { return tensor.parameter_; }

  template <class Index>
  auto operator[](const Index&) const {
    static_assert(never<Index>, "tegula: a tensor has no []; use gather(index) to read and scatter or store to write");
    return 0;
  }
#define TEGULA_NOT_A_TILE(symbol)                                     \
  template <class Right>                                              \
  friend auto operator symbol(const TensorParameter&, const Right&) { \
    return not_a_tile<Right>();                                       \
  }                                                                   \
  template <TileOrNumber Left>                                        \
  friend auto operator symbol(const Left&, const TensorParameter&) {  \
    return not_a_tile<Left>();                                        \
  }
  TEGULA_NOT_A_TILE(+)
  TEGULA_NOT_A_TILE(-)
  TEGULA_NOT_A_TILE(*)
  TEGULA_NOT_A_TILE(/)
#undef TEGULA_NOT_A_TILE
  /// Calling this is a compile error, which says what to use instead.
  template <class Value>
  void operator+=(const Value&) const {
    static_assert(never<Value>,
                  "tegula: a tensor has no +=; write output.store(output.load() + value), or for an Atomic add(index, "
                  "value)");
  }

 private:
  template <class Other>
  static int not_a_tile() {
    static_assert(never<Other>, "tegula: a tensor has no arithmetic; load a tile first, as with x.load_like(output)");
    return 0;
  }

  trace::Parameter parameter_;
};

template <class T, int Rank>
class ReadableParameter : public TensorParameter<T, Rank> {
 public:
  using TensorParameter<T, Rank>::TensorParameter;

  /// The elements at `index`: an integer tile, or `tg::indices(...)` of one for each axis. In an Out they count from
  /// the start of the piece. An element that `mask` turns off reads as the padding; any other out of range is a bounds
  /// error.
  template <class Index, class Mask = bool>
  auto gather(const Index& index, const Mask& mask = true, trace::Padding padding = {},
              SourceLocation where = here()) const {
    const auto position = as_indices<Rank>(index);
    const trace::Parameter tensor = parameter_of(*this);
    return adopt<T, indexed_rank<decltype(position), Mask>>(
        trace::gather({&tensor, dtype_of<T>, position.operands, mask_operand(mask)}, padding, where));
  }
};

}  // namespace detail

/// An input seen as a grid of tiles.
template <class T, int Rank>
class InTiles : public detail::TileReader<T, Rank> {
 public:
  using detail::TileReader<T, Rank>::TileReader;

  template <class... Arguments>
  void store(const Arguments&...) const {
    static_assert(detail::never<Arguments...>, "tegula: an In is read-only; declare the parameter as tg::Out");
  }
};

/// A program's own piece of an output, seen as a grid of tiles. Indices count from the start of the piece.
template <class T, int Rank>
class OutTiles : public detail::TileWriter<T, Rank> {
 public:
  using detail::TileWriter<T, Rank>::TileWriter;
};

/// An input: every program may read all of it, and none may write it.
template <class T, int Rank>
class In : public detail::ReadableParameter<T, Rank> {
 public:
  using detail::ReadableParameter<T, Rank>::ReadableParameter;

  /// The tile that lies where this program's piece of `output` does. The two tensors' extents must be equal.
  template <class U, int OutputRank>
  Tile<T, Rank> load_like(const Out<U, OutputRank>& output, detail::trace::Padding padding = {},
                          SourceLocation where = here()) const {
    static_assert(OutputRank == Rank, "tegula: wrong tile rank: load_like needs an output of the input's rank");
    return detail::adopt<T, Rank>(detail::trace::load_piece(parameter_of(*this), parameter_of(output), padding, where));
  }

  InTiles<T, Rank> tiled(const TileShape<Rank>& tile, detail::trace::Padding padding = {},
                         SourceLocation where = here()) const {
    return InTiles<T, Rank>(detail::trace::tiled(parameter_of(*this), tile, padding, where));
  }

  template <class... Arguments>
  Tile<T, Rank> load(const Arguments&...) const {
    static_assert(detail::never<T, Arguments...>,
                  "tegula: an In has no piece of its own; use load_like(output) or tiled(shape).load(index...) for a "
                  "tile, or gather(index) for elements");
  }
  template <class... Arguments>
  Tile<T, Rank> load_at(const Arguments&...) const {
    static_assert(detail::never<T, Arguments...>,
                  "tegula: load_at needs a tile's shape; write tiled(shape).load_at(offset...)");
  }
  template <class... Arguments>
  void store(const Arguments&...) const {
    static_assert(detail::never<Arguments...>, "tegula: an In is read-only; declare the parameter as tg::Out");
  }
  template <class... Arguments>
  void scatter(const Arguments&... arguments) const {
    store(arguments...);
  }
};

/// The segment of a ragged partition in which a piece lies: its number, and the two offsets that bound it.
struct Segment {
  Scalar<std::int64_t> index, begin, end;
};

/// This program's piece of an output. No other program can reach it, and this one can reach no other.
template <class T, int Rank>
class Out : public detail::ReadableParameter<T, Rank> {
 public:
  using detail::ReadableParameter<T, Rank>::ReadableParameter;

  template <detail::TileOrNumber Value>
  void operator=(const Value&) const {
    static_assert(detail::never<Value>, "tegula: an Out cannot be assigned; write output.store(value)");
  }

  /// Which piece this is, along `axis`.
  Scalar<std::int64_t> index(detail::Axis axis, SourceLocation where = here()) const {
    return detail::adopt<std::int64_t, 0>(detail::trace::piece_index(parameter_of(*this), axis, where));
  }
  /// Where the piece starts in the whole tensor, along `axis`.
  Scalar<std::int64_t> offset(detail::Axis axis, SourceLocation where = here()) const {
    return detail::adopt<std::int64_t, 0>(detail::trace::piece_offset(parameter_of(*this), axis, where));
  }
  /// Of a ragged partition.
  Segment segment(SourceLocation where = here()) const {
    using namespace detail;
    const auto field = [&](SegmentField which) {
      return adopt<std::int64_t, 0>(trace::segment(parameter_of(*this), which, where));
    };
    return {field(SegmentField::index), field(SegmentField::begin), field(SegmentField::end)};
  }
  /// The piece's extent, as the partition gave it. An axis given as `whole` has none: use `extent` and `tiled`.
  std::int64_t tile_extent(detail::Axis axis, SourceLocation where = here()) const {
    return detail::trace::piece_extent(parameter_of(*this), axis, where);
  }
  TileShape<Rank> tile_shape(SourceLocation where = here()) const {
    return TileShape<Rank>::from(detail::trace::piece_shape(parameter_of(*this), where));
  }

  Tile<T, Rank> load(detail::trace::Padding padding = {}, SourceLocation where = here()) const {
    return detail::adopt<T, Rank>(detail::trace::load_piece(parameter_of(*this), parameter_of(*this), padding, where));
  }
  /// Writes the piece. `value` broadcasts to its shape, and elements past a ragged edge are dropped.
  template <class Value>
  void store(const Value& value, SourceLocation where = here()) const {
    detail::trace::store_piece(parameter_of(*this), detail::stored_operand<T, Rank>(value), where);
  }
  template <class Value, class Second, class... Rest>
  void store(const Value&, const Second&, const Rest&...) const requires(!std::is_same_v<Second, SourceLocation>) {
    static_assert(detail::never<Value>,
                  "tegula: Out::store takes no index, since a program can name only its own piece; to store part of "
                  "the piece, use tiled(...).store(value, index...)");
  }
  /// Stores the elements that `mask` turns on at `index`, counted as for `gather`. Where indices repeat, one value
  /// wins.
  template <class Index, class Value, class Mask = bool>
  void scatter(const Index& index, const Value& value, const Mask& mask = true, SourceLocation where = here()) const {
    using namespace detail;
    const auto position = as_indices<Rank>(index);
    const trace::Parameter tensor = parameter_of(*this);
    trace::scatter({&tensor, dtype_of<T>, position.operands, mask_operand(mask)}, operand_of_type<T>(value), where);
  }
  /// True in the elements of the piece that lie inside the tensor.
  Tile<bool, Rank> valid(SourceLocation where = here()) const {
    return detail::adopt<bool, Rank>(detail::trace::valid_in_piece(parameter_of(*this), where));
  }

  OutTiles<T, Rank> tiled(const TileShape<Rank>& tile, detail::trace::Padding padding = {},
                          SourceLocation where = here()) const {
    return OutTiles<T, Rank>(detail::trace::tiled(parameter_of(*this), tile, padding, where));
  }
};

}  // namespace tegula
