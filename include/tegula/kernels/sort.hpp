// Sorting and selection along the last axis. Both are stable, and count NaN as greater than any number.
#pragma once

#include <tegula/kernels/detail/counting_sort.hpp>

namespace tegula::kernels {
namespace detail {

/// What one program sorts.
inline constexpr std::int64_t sorted_chunk = 4096;
inline constexpr int radix_bits = 8, radix = 1 << radix_bits;
/// Up to this k, a chunk's best k are few enough for rounds of selection to beat a sort.
inline constexpr std::int64_t most_selected = 1024;

/// Each program keeps the best of one chunk of some rows. From the second round on, `earlier` has the positions that
/// the elements came from.
template <class T, class I>
void select_program(Out<T, 3> values, Out<I, 3> positions, In<T, 3> x, In<int, 3> earlier, Const<std::int64_t> chunk,
                    Const<Direction> direction, Const<bool> is_first) {
  const TileShape<3> tile{1, values.tile_extent(1), chunk};
  const auto load = [&](const auto& tiles) { return tiles.load(values.index(0), values.index(1), values.index(2)); };
  const auto [best, at] = tegula::topk(load(x.tiled(tile)), values.tile_extent(2), 2, direction);
  values.store(best);
  positions.store(is_first ? cast<I>(at + values.index(2) * chunk.value())
                           : cast<I>(take_along_axis(load(earlier.tiled(tile, 0)), at, 2)));
}

/// The first `values.extent(2)` of each row. `earlier` is empty in the first round.
template <class T, class I>
Operation<> select(TensorView<T> values, TensorView<I> positions, TensorView<const T> x, TensorView<const int> earlier,
                   Direction direction) {
  const std::int64_t length = x.extent(2), chunk = tile_covering(length, sorted_chunk);
  const Shape piece{1, tile_covering(x.extent(1), 1024 / chunk), tile_covering(values.extent(2), chunk)};
  const auto round = [=]<class Position>(TensorView<T> best, TensorView<Position> from) {
    return kernel_for<select_program<T, Position>>("select")(best.partition(piece), from.partition(piece), x, earlier,
                                                             chunk, direction, earlier.size() == 0);
  };
  if (length <= chunk) return round(values, positions);
  const Shape kept{x.extent(0), x.extent(1), length / chunk * piece[2] + std::min(length % chunk, piece[2])};
  return with_temporaries<T, int>(x.device(), kept, kept, [=](TensorView<T> best, TensorView<int> from) {
    return round(best, from).then(select<T, I>(values, positions, best, from, direction));
  });
}

/// A digit of an unsigned key that rises as the sort does.
template <class T>
Tile<int, 1> digit_of(const Tile<T, 1>& x, const Scalar<int>& shift, const Scalar<bool>& descends) {
  using Bits = std::conditional_t<sizeof(T) == 1, std::uint8_t,
                                  std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                                     std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
  auto key = bitcast<Bits>(x);
  if constexpr (!std::is_integral_v<T>) {
    key = where(isnan(x), highest<Bits>, where(x < 0, ~key, key | sign));
  } else if constexpr (std::is_signed_v<T>) {
    key ^= sign;
  }
  return (cast<int>(key >> cast<Bits>(shift)) ^ where(descends, radix - 1, 0)) & (radix - 1);
}

/// The rows of [outer, rows, columns] as one axis of the grid, and a chunk of one of them.
template <class T>
struct RowChunk {
  RowChunk(const In<T, 3>& x, const Scalar<std::int64_t>& flat_row, const Scalar<std::int64_t>& which)
      : outer(flat_row / x.extent(1)),
        row(flat_row % x.extent(1)),
        first(which * sorted_chunk),
        values(load(x)),
        exists(first + iota(sorted_chunk) < x.extent(2)) {}

  template <class U>
  Tile<U, 1> load(const In<U, 3>& tensor) const {
    return ravel(tensor.tiled({1, 1, sorted_chunk}, 0).load_at(outer, row, first));
  }

  Scalar<std::int64_t> outer, row, first;
  Tile<T, 1> values;
  Tile<bool, 1> exists;
};

template <class T>
void count_digits_program(Out<int, 3> counts, In<T, 3> x, Scalar<int> shift, Scalar<bool> descends) {
  const RowChunk<T> chunk(x, counts.index(0), counts.index(2));
  counts.store(
      reshape(tegula::bincount(digit_of(chunk.values, shift, descends), radix, chunk.exists), counts.tile_shape()));
}

template <class T, class I>
void move_by_digit_program(Atomic<T, 3> values, Atomic<I, 3> positions, In<T, 3> x, In<int, 3> earlier,
                           In<int, 3> counts, In<int, 3> ends, Scalar<int> shift, Scalar<bool> descends,
                           Const<bool> is_first) {
  const auto row = program_id(0), which = program_id(1);
  const RowChunk<T> chunk(x, row, which);
  const Moves moves = moves_of(digit_of(chunk.values, shift, descends), chunk.exists,
                               of_chunk(counts, radix, row, which), of_chunk(ends, radix, row, which));
  const auto to = indices(chunk.outer, chunk.row, moves.to);
  values.store(to, take(chunk.values, moves.from, 0), moves.exists);
  const auto from = is_first ? moves.from + cast<int>(chunk.first) : take(chunk.load(earlier), moves.from, 0);
  positions.store(to, cast<I>(from), moves.exists);
}

/// From the least significant byte up. The passes alternate between two halves of the temporaries.
template <class T, class I>
Operation<> radix_sort(TensorView<T> values, TensorView<I> positions, TensorView<const T> x, Direction direction) {
  const Shape shape = x.shape(), halves{2 * shape[0], shape[1], shape[2]};
  const Shape table{shape[0] * shape[1], radix, count_tiles(shape[2], sorted_chunk)};
  const auto run = [=](TensorView<T> moved, TensorView<int> origins, TensorView<int> counts, TensorView<int> ends) {
    std::vector<Operation<>> steps;
    for (int pass = 0; pass < static_cast<int>(sizeof(T)); ++pass) {
      const auto half = [&](auto tensor, int of_pass) { return tensor.split(0, 2)[of_pass % 2]; };
      const TensorView<const T> from = pass == 0 ? x : half(moved, pass + 1);
      const int shift = pass * radix_bits;
      const auto move = [&]<class Position>(TensorView<T> to, TensorView<Position> to_positions) {
        return kernel_for<move_by_digit_program<T, Position>>("sort_move")(to, to_positions, from,
                                                                           half(origins, pass + 1), counts, ends, shift,
                                                                           direction == descending, pass == 0)
            .grid({table[0], table[2]})
            .with({.warps = 16});
      };
      steps.push_back(
          kernel_for<count_digits_program<T>>("sort_count")(counts.partition({1, radix, 1}), from, shift,
                                                            direction == descending)
              .then(sum_counts(ends, counts))
              .then(pass + 1 == sizeof(T) ? move(values, positions) : move(half(moved, pass), half(origins, pass))));
    }
    return sequence(steps);
  };
  return with_temporaries<T, int, int, int>(x.device(), halves, halves, table, table, run);
}

template <class T, class I>
Operation<> first_in_order(const Arguments& arguments, TensorView<T> best, TensorView<I> from,
                           TensorView<const T> input, Direction direction) {
  static_assert(std::is_same_v<I, std::int32_t> || std::is_same_v<I, std::int64_t>,
                "tegula: positions must be int32_t or int64_t");
  static_assert(
      !std::is_same_v<T, bool> && !std::is_same_v<T, tf32> && !std::is_same_v<T, e2m1> && !std::is_same_v<T, e8m0>,
      "tegula: the library sorts integers, and floats other than tf32, e2m1 and e8m0");
  arguments.need_shape("positions", from.shape(), best.shape(), "as values is");
  if (input.extent(-1) > longest_sorted_row)
    arguments.refuse("a row has " + std::to_string(input.extent(-1)) + " elements, but the limit is 2^31 - 1");
  if (best.size() == 0) return {};
  const auto views = with_three_axes(arguments, 1, best, from, input);
  auto [values, positions, x] = views;
  const std::int64_t k = values.extent(2);
  if (k <= most_selected || x.extent(2) <= sorted_chunk)
    return select(values, positions, x, absent<int>(x, 3), direction);
  if (k == x.extent(2)) return radix_sort(values, positions, x, direction);
  return with_temporaries<T, I>(x.device(), x.shape(), x.shape(),
                                [views, direction, k](TensorView<T> all, TensorView<I> order) {
                                  auto [some, their_positions, rows] = views;
                                  return radix_sort(all, order, rows, direction)
                                      .then(ops::copy(some, all.slice(2, 0, k)))
                                      .then(ops::copy(their_positions, order.slice(2, 0, k)));
                                });
}

}  // namespace detail

/// Each row of x in order, and the positions from which its elements came.
template <detail::Writable Values, detail::WritableIntegers Positions, detail::Readable X>
Operation<> sort(Values&& values, Positions&& positions, const X& x, Direction direction = ascending) {
  const detail::Arguments arguments("sort");
  arguments.need_rank("x", x.shape(), 1, max_rank, "[..., columns]");
  arguments.need_shape("values", values.shape(), x.shape(), "as x is");
  return detail::first_in_order(arguments, values.view(), positions.view(), x.view(), direction);
}

/// The first k of what `sort` gives, where k is the outputs' last extent. By default they are the greatest.
template <detail::Writable Values, detail::WritableIntegers Positions, detail::Readable X>
Operation<> topk(Values&& values, Positions&& positions, const X& x, Direction direction = descending) {
  using namespace detail;
  const Arguments arguments("topk");
  arguments.need_rank("x", x.shape(), 1, max_rank, "[..., columns]");
  arguments.need_rank("values", values.shape(), x.rank(), x.rank(), "of x's rank");
  arguments.need_shape("values", values.shape(),
                       with_last(without_last(x.shape()), std::min(values.extent(-1), x.extent(-1))),
                       "with x's rows, and no longer than they are");
  return first_in_order(arguments, values.view(), positions.view(), x.view(), direction);
}

}  // namespace tegula::kernels
