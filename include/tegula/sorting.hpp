// Sorting and counting inside a tile. Sorts are stable, and count NaN as greater than any number, as NumPy does.
#pragma once

#include <tegula/tile.hpp>

namespace tegula {

/// The order of a sort. Equal elements keep theirs either way.
enum class Direction : std::uint8_t { ascending, descending };
using enum Direction;

template <class T, int Rank>
struct TopK {
  Tile<T, Rank> values;
  Tile<std::int64_t, Rank> indices;
};

namespace qualified {

template <class T, int Rank>
[[nodiscard]] Tile<T, Rank> sort(const Tile<T, Rank>& x, detail::Axis axis = -1, Direction direction = ascending,
                                 SourceLocation where = here()) {
  return detail::adopt<T, Rank>(detail::trace::sort(detail::variable_of(x), axis, direction == descending, where));
}

/// The positions along `axis` from which `sort` takes its elements.
template <class T, int Rank>
[[nodiscard]] Tile<std::int64_t, Rank> argsort(const Tile<T, Rank>& x, detail::Axis axis = -1,
                                               Direction direction = ascending, SourceLocation where = here()) {
  using namespace detail;
  return adopt<std::int64_t, Rank>(trace::argsort(variable_of(x), axis, direction == descending, where));
}

/// The `k` greatest elements along `axis`, from the greatest down, and their positions. With `ascending`, the least.
template <class T, int Rank>
[[nodiscard]] TopK<T, Rank> topk(const Tile<T, Rank>& x, detail::Count k, detail::Axis axis = -1,
                                 Direction direction = descending, SourceLocation where = here()) {
  using namespace detail;
  const auto [values, positions] = trace::topk(variable_of(x), k, axis, direction == descending, where);
  return {adopt<T, Rank>(values), adopt<std::int64_t, Rank>(positions)};
}

/// How many of the elements that `mask` turns on equal 0, 1, ..., `bins - 1`. Any other value is a bounds error.
template <class T, int Rank, class Mask = bool>
[[nodiscard]] Tile<std::int32_t, 1> bincount(const Tile<T, Rank>& x, detail::Count bins, const Mask& mask = true,
                                             SourceLocation where = here()) {
  using namespace detail;
  static_assert(!Floating<T>, "tegula: bincount needs integers; for floats, use tg::histogram(x, bins, low, high)");
  return adopt<std::int32_t, 1>(trace::bincount(variable_of(x), bins, mask_operand(mask), where));
}

/// Counts the elements that `mask` turns on in equal bins from `low` to `high`, whose edges are NumPy's in f64. Only
/// the last bin includes its upper end. Other values, and NaN, are left out.
template <class T, int Rank, detail::TileOrNumber Low, detail::TileOrNumber High, class Mask = bool>
[[nodiscard]] Tile<std::int32_t, 1> histogram(const Tile<T, Rank>& x, detail::Count bins, const Low& low,
                                              const High& high, const Mask& mask = true,
                                              SourceLocation where = here()) {
  using namespace detail;
  static_assert(broadcast_rank<Low, High> == 0, "tegula: the ends of a histogram's range are numbers or Scalars");
  return adopt<std::int32_t, 1>(
      trace::histogram(variable_of(x), bins, operand(low), operand(high), mask_operand(mask), where));
}
template <class T, int Rank>
Tile<std::int32_t, 1> histogram(const Tile<T, Rank>&, detail::Count) {
  static_assert(detail::never<T>,
                "tegula: histogram needs a range, as in tg::histogram(x, bins, low, high); to count integers from 0, "
                "use tg::bincount(x, bins)");
  return detail::adopt<std::int32_t, 1>({});
}

}  // namespace qualified

}  // namespace tegula
