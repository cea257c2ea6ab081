// Lists of extents: Shape, whose rank is a run-time value, and TileShape, whose rank is in its type.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace tegula {

inline constexpr int max_rank = 6;

/// In a partition, gives each program the entire axis, whatever its length.
inline constexpr std::int64_t whole = std::numeric_limits<std::int64_t>::min();

template <class T>
class Const;
template <class T, int Rank>
class Tile;

namespace detail {

/// One entry of a braced list. It takes any integer type without a narrowing diagnostic, and nothing else.
struct Extent {
  template <std::integral T>
  constexpr Extent(T number) : value(static_cast<std::int64_t>(number)) {}
  template <std::integral T>
  constexpr Extent(Const<T> number) : Extent(number.value()) {}
  template <class T, int Rank>
  Extent(const Tile<T, Rank>&) : value(0) {
    static_assert(sizeof(T) == 0,
                  "tegula: a tile's extents must be known while tracing; use a host integer or a tg::Const");
  }
  std::int64_t value;
};

}  // namespace detail

/// Up to `max_rank` integers, one an axis: extents, strides, or an order of axes.
class Shape {
 public:
  constexpr Shape() = default;
  Shape(std::initializer_list<detail::Extent> extents) : Shape(std::span(extents.begin(), extents.size())) {}
  Shape(const std::vector<std::int64_t>& extents) : Shape(std::span(extents)) {}
  template <class Entry, std::size_t Count>
  explicit Shape(std::span<Entry, Count> extents) {
    for (const detail::Extent extent : extents) push_back(extent.value);
  }

  int rank() const { return rank_; }
  /// A negative axis counts from the end. An axis that does not exist is an error.
  std::int64_t operator[](int axis) const { return extents_[position(axis)]; }
  std::int64_t& operator[](int axis) { return extents_[position(axis)]; }
  const std::int64_t* begin() const { return extents_.data(); }
  const std::int64_t* end() const { return extents_.data() + rank_; }
  void push_back(std::int64_t extent);

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::size_t position(int axis) const {
    if (axis < -rank_ || axis >= rank_) refuse_axis(axis);
    return static_cast<std::size_t>(axis < 0 ? axis + rank_ : axis);
  }
  [[noreturn]] void refuse_axis(int axis) const;

  std::array<std::int64_t, max_rank> extents_{};
  int rank_ = 0;
};

/// As in "[128, 64]".
std::string to_string(const Shape& shape);

namespace detail {
void check_rank(const Shape& shape, int rank);
}

/// The extents of a tile. They are ordinary integers while a kernel is traced.
template <int Rank>
class TileShape {
 public:
  template <std::convertible_to<detail::Extent>... Extents>
  TileShape(Extents... extents) : shape_{detail::Extent(extents)...} {
    static_assert(sizeof...(Extents) == Rank, "tegula: wrong tile rank: give one extent for each axis");
  }
  static TileShape from(const Shape& shape) { return TileShape(shape, nullptr); }

  std::int64_t operator[](int axis) const { return shape_[axis]; }
  operator const Shape&() const { return shape_; }
  friend bool operator==(const TileShape&, const TileShape&) = default;

 private:
  TileShape(const Shape& shape, std::nullptr_t) : shape_(shape) { detail::check_rank(shape, Rank); }
  Shape shape_;
};

namespace detail {

/// Lets a function deduce a rank from a braced list, as in `zeros<float>({64, 64})`.
template <std::size_t Rank>
using ExtentList = const Extent (&)[Rank];

template <std::size_t Rank>
auto tile_shape(ExtentList<Rank> extents) {
  return TileShape<static_cast<int>(Rank)>::from(Shape(std::span(extents)));
}

}  // namespace detail
}  // namespace tegula
