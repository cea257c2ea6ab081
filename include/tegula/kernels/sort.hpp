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
  // A few programs are bound by their latency, which more threads shorten.
  const bool are_few = x.size() <= 2 * x.device().multiprocessors() * chunk;
  const LaunchOptions options{.warps = static_cast<int>(are_few ? std::max<std::int64_t>(chunk / 256, 1) : 0)};
  const auto round = [=]<class Position>(TensorView<T> best, TensorView<Position> from) {
    return kernel_for<select_program<T, Position>>("select")(best.partition(piece), from.partition(piece), x, earlier,
                                                             chunk, direction, earlier.size() == 0)
        .with(options);
  };
  if (length <= chunk) return round(values, positions);
  const Shape kept{x.extent(0), x.extent(1), length / chunk * piece[2] + std::min(length % chunk, piece[2])};
  return with_temporaries<T, int>(x.device(), kept, kept, [=](TensorView<T> best, TensorView<int> from) {
    return round(best, from).then(select<T, I>(values, positions, best, from, direction));
  });
}

/// The first element of each run of `run`, in the sort's order.
template <class T>
void lead_program(Out<T, 3> leaders, In<T, 3> x, Const<std::int64_t> run, Const<Direction> direction) {
  const std::int64_t count = leaders.tile_extent(2);
  const auto tiles = x.tiled({1, 1, count * run}, 0);
  const auto at = [&](auto what) { return reshape(what, {count, run}); };
  const auto values = at(tiles.load(leaders.index(0), leaders.index(1), leaders.index(2)));
  const auto exists = at(tiles.valid(leaders.index(0), leaders.index(1), leaders.index(2)));
  const auto wide = cast<Widened<T>>(values);
  if (direction == descending) return leaders.store(cast<T>(tegula::max(where(exists, wide, lowest<Widened<T>>), 1)));
  if constexpr (std::is_integral_v<T>) {
    leaders.store(tegula::min(where(exists, wide, highest<T>), 1));
  } else {
    leaders.store(cast<T>(tegula::nanmin(where(exists, wide, NAN), 1)));
  }
}

/// Lays the chosen runs end to end, in the order that they have in the row, with their positions. A last run that is
/// short is filled up with what comes last in the sort.
template <class T>
void collect_runs_program(Out<T, 3> candidates, Out<int, 3> positions, In<T, 3> x, In<int, 3> chosen,
                          Const<std::int64_t> run, Const<std::int64_t> k, Const<Direction> direction) {
  const auto all = ravel(chosen.tiled({1, 1, k}, highest<int>).load(candidates.index(0), candidates.index(1), 0));
  const std::int64_t count = candidates.tile_extent(2) / run;
  const auto own = take(tegula::sort(all), minimum(candidates.index(2) * count + iota({count, 1}, 0), k - 1), 0);
  const auto position = cast<std::int64_t>(own) * run.value() + iota({1, run}, 1);
  const auto exists = position < x.extent(2);
  const auto values =
      cast<Widened<T>>(x.gather(indices(candidates.index(0), candidates.index(1), position), exists, 0));
  const Widened<T> last = direction == descending ? lowest<Widened<T>>
                          : std::is_integral_v<T> ? highest<Widened<T>>
                                                  : std::numeric_limits<Widened<T>>::quiet_NaN();
  candidates.store(reshape(cast<T>(where(exists, values, last)), candidates.tile_shape()));
  positions.store(reshape(cast<int>(position), positions.tile_shape()));
}

/// The first k of a long row all lie in the k runs whose leaders come first. So most elements are only read.
template <class T, class I>
Operation<> select_by_runs(TensorView<T> values, TensorView<I> positions, TensorView<const T> x, Direction direction) {
  const std::int64_t k = values.extent(2), length = x.extent(2);
  const std::int64_t run = tile_covering(static_cast<std::int64_t>(std::sqrt(length / k) * 0.7), 256);
  const auto with_length = [&](std::int64_t count) { return Shape{x.extent(0), x.extent(1), count}; };
  const auto steps = [=](TensorView<T> leaders, TensorView<T> best, TensorView<int> chosen, TensorView<T> candidates,
                         TensorView<int> from) {
    const Shape piece{1, 1, sorted_chunk};
    return kernel_for<lead_program<T>>("select_leaders")(leaders.partition({1, 1, sorted_chunk / run}), x, run,
                                                         direction)
        .then(select<T, int>(best, chosen, leaders, absent<int>(x, 3), direction))
        .then(kernel_for<collect_runs_program<T>>("select_runs")(candidates.partition(piece), from.partition(piece), x,
                                                                 chosen, run, tile_covering(k, most_selected),
                                                                 direction)
                  .with({.warps = 8}))
        .then(select<T, I>(values, positions, candidates, from, direction));
  };
  return with_temporaries<T, T, int, T, int>(x.device(), with_length(count_tiles(length, run)), with_length(k),
                                             with_length(k), with_length(k * run), with_length(k * run), steps);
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
  RowChunk(const In<T, 3>& x, const Scalar<std::int64_t>& flat_row, const Scalar<std::int64_t>& which,
           std::int64_t count)
      : length(count),
        outer(flat_row / x.extent(1)),
        row(flat_row % x.extent(1)),
        first(which * length),
        values(load(x)),
        exists(first + iota(length) < x.extent(2)) {}

  template <class U>
  Tile<U, 1> load(const In<U, 3>& tensor) const {
    return ravel(tensor.tiled({1, 1, length}, 0).load_at(outer, row, first));
  }

  std::int64_t length;
  Scalar<std::int64_t> outer, row, first;
  Tile<T, 1> values;
  Tile<bool, 1> exists;
};

template <class T>
void count_digits_program(Out<int, 3> counts, In<T, 3> x, Scalar<int> shift, Scalar<bool> descends,
                          Const<std::int64_t> length) {
  const RowChunk<T> chunk(x, counts.index(0), counts.index(2), length);
  counts.store(
      reshape(tegula::bincount(digit_of(chunk.values, shift, descends), radix, chunk.exists), counts.tile_shape()));
}

template <class T, class I>
void move_by_digit_program(Atomic<T, 3> values, Atomic<I, 3> positions, In<T, 3> x, In<int, 3> earlier,
                           In<int, 3> counts, In<int, 3> ends, Scalar<int> shift, Scalar<bool> descends,
                           Const<bool> is_first, Const<std::int64_t> length) {
  const auto row = program_id(0), which = program_id(1);
  const RowChunk<T> chunk(x, row, which, length);
  const Moves moves = moves_of(digit_of(chunk.values, shift, descends), chunk.exists,
                               of_chunk(counts, radix, row, which), of_chunk(ends, radix, row, which));
  const auto to = indices(chunk.outer, chunk.row, moves.to);
  values.store(to, take(chunk.values, moves.from, 0), moves.exists);
  const auto from = is_first ? moves.from + cast<int>(chunk.first) : take(chunk.load(earlier), moves.from, 0);
  positions.store(to, cast<I>(from), moves.exists);
}

/// By that many bytes, from the least significant up. The passes alternate between two halves of the temporaries.
template <class T, class I>
Operation<> radix_sort(TensorView<T> values, TensorView<I> positions, TensorView<const T> x, Direction direction,
                       int bytes = sizeof(T)) {
  const Shape shape = x.shape(), halves{2 * shape[0], shape[1], shape[2]};
  const std::int64_t chunk = sorted_chunk / (x.size() < 256 * sorted_chunk ? 4 : 1);
  const Shape table{shape[0] * shape[1], radix, count_tiles(shape[2], chunk)};
  const auto run = [=](TensorView<T> moved, TensorView<int> origins, TensorView<int> counts, TensorView<int> ends) {
    std::vector<Operation<>> steps;
    for (int pass = 0; pass < bytes; ++pass) {
      const auto half = [&](auto tensor, int of_pass) { return tensor.split(0, 2)[of_pass % 2]; };
      const TensorView<const T> from = pass == 0 ? x : half(moved, pass + 1);
      const int shift = pass * radix_bits;
      const auto move = [&]<class Position>(TensorView<T> to, TensorView<Position> to_positions) {
        return kernel_for<move_by_digit_program<T, Position>>("sort_move")(to, to_positions, from,
                                                                           half(origins, pass + 1), counts, ends, shift,
                                                                           direction == descending, pass == 0, chunk)
            .grid({table[0], table[2]})
            .with({.warps = chunk == sorted_chunk ? 8 : 4});
      };
      steps.push_back(
          kernel_for<count_digits_program<T>>("sort_count")(counts.partition({1, radix, 1}), from, shift,
                                                            direction == descending, chunk)
              .then(sum_counts(ends, counts))
              .then(pass + 1 == bytes ? move(values, positions) : move(half(moved, pass), half(origins, pass))));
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
  arguments.need_apart("values", best, from);
  if (best.size() == 0) return {};
  const auto views = with_three_axes(arguments, 1, best, from, input);
  auto [values, positions, x] = views;
  const std::int64_t k = values.extent(2);
  if constexpr (sizeof(T) > 1) {
    if (k <= most_selected && x.extent(2) > std::max(2 * sorted_chunk, 256 * k))
      return select_by_runs(values, positions, x, direction);
  }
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
