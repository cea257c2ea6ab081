// Softmax along the last axis.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels {
namespace detail {

/// exp(values - row_max), as accurate as a result of type Y needs. If all values are -inf, it gives 0 and not NaN.
template <class Y, class R, int Rank, int MaxRank>
Tile<R, Rank> exp_below(const Tile<R, Rank>& values, const Tile<R, MaxRank>& row_max) {
  return exp_for<Y>(values - where(row_max == lowest<R>, 0, row_max));
}

template <class R, int Rank>
Tile<R, Rank> reciprocal_or_zero(const Tile<R, Rank>& total) {
  return where(total == 0, 0, 1 / total);
}

template <class Y, class X>
void softmax_program(Out<Y, 3> y, In<X, 3> x) {
  using R = Real<Y, X>;
  const auto rows = load_as(x, y.tile_shape(), lowest<R>, y.index(0), y.index(1), 0);
  const auto weights = exp_below<Y>(rows, max(rows, 2, keepdims));
  y.store(cast<Y>(weights * reciprocal_or_zero(sum(weights, 2, keepdims))));
}

/// A CPU's cache holds a far longer row than a GPU's registers, so each exponential is computed once.
inline constexpr std::int64_t longest_cached_row = 1 << 18;

/// A CPU must copy a tile that has padding. So the row is held as its `head` of whole chunks, and one more chunk.
template <class Y, class X>
void softmax_cached_program(Out<Y, 3> y, In<X, 3> x, Const<std::int64_t> head) {
  using R = Real<Y, X>;
  const TileShape<3> first{1, 1, head}, last{1, 1, row_chunk};
  const auto most = load_as(x, first, lowest<R>, y.index(0), y.index(1), 0);
  const auto rest = load_as(x, last, lowest<R>, y.index(0), y.index(1), head / row_chunk);
  const auto row_max = maximum(max(most), max(rest));
  const auto most_weights = exp_below<Y>(most, row_max), rest_weights = exp_below<Y>(rest, row_max);
  const auto share = reciprocal_or_zero(sum(most_weights) + sum(rest_weights));
  y.tiled(first).store(cast<Y>(most_weights * share), 0, 0, 0);
  y.tiled(last).store(cast<Y>(rest_weights * share), 0, 0, head / row_chunk);
}

/// A program reads its row twice. The second pass goes backwards, so it starts with what a GPU's L2 still holds.
/// Exchanges between threads are slow, so each strand of the row has its own maximum and total, which are joined once.
template <class Y, class X>
void softmax_long_program(Out<Y, 3> y, In<X, 3> x, Const<std::int64_t> chunk_columns) {
  using R = Real<Y, X>;
  using Index = const Scalar<std::int64_t>&;
  const std::int64_t columns = chunk_columns, strands = columns / 32, run = 16 / std::min(sizeof(X), sizeof(Y));
  const auto results = y.tiled({1, 1, columns});
  const auto chunk = [&](Index k) {
    const auto values = load_as(x, results.tile_shape(), lowest<R>, y.index(0), y.index(1), k);
    return reshape(values, {columns / strands / run, strands, run});
  };
  const auto store = [&](const Tile<R, 3>& values, Index k) {
    results.store(reshape(cast<Y>(values), results.tile_shape()), 0, 0, k);
  };
  auto maxima = full<R>({1, strands, 1}, lowest<R>), totals = zeros<R>({1, strands, 1});
  const auto include = [&](const Tile<R, 3>& values) {
    const auto greater = maximum(maxima, max(values, {0, 2}, keepdims));
    auto weights = exp_below<Y>(values, greater);
    totals = totals * exp_below<Y>(maxima, greater) + sum(weights, {0, 2}, keepdims);
    maxima = greater;
    return weights;
  };
  const auto last = results.tiles(2) - 1;
  for (auto k : range(last)) include(chunk(k));
  const auto last_weights = include(chunk(last));
  const auto join = [](Scalar<R> max_a, Scalar<R> total_a, Scalar<R> max_b, Scalar<R> total_b) {
    const auto greater = maximum(max_a, max_b), ratio = exp_below<Y>(minimum(max_a, max_b), greater);
    return std::tuple(greater, where(max_a < max_b, fma(total_a, ratio, total_b), fma(total_b, ratio, total_a)));
  };
  const auto [row_max, total] = reduce(std::tuple(maxima, totals), 1, {lowest<R>, 0}, join, keepdims);
  const auto share = reciprocal_or_zero(total);
  store(last_weights * (exp_below<Y>(maxima, row_max) * share), last);
  for (auto k : range(last - 1, -1, -1)) store(exp_below<Y>(chunk(k), row_max) * share, k);
}

/// For each chunk of a long row: its maximum, and the sum of the exponentials below that.
template <class Y, class X, class R>
void softmax_statistics_program(Out<R, 3> maxima, Out<R, 3> totals, In<X, 3> x) {
  const auto chunk = load_as(x, {1, 1, row_chunk}, lowest<R>, maxima.index(0), maxima.index(1), maxima.index(2));
  const auto row_max = max(chunk);
  maxima.store(row_max);
  totals.store(sum(exp_below<Y>(chunk, row_max)));
}

template <class Y, class X, class R>
void softmax_chunk_program(Out<Y, 3> y, In<X, 3> x, In<R, 3> maxima, In<R, 3> totals) {
  const auto chunk = cast<R>(x.load_like(y));
  const auto part_maxima = maxima.tiled({1, 1, 128}, lowest<R>);
  const auto part_totals = totals.tiled({1, 1, 128}, 0);
  Scalar<R> row_max = lowest<R>;
  Scalar<R> total = 0;
  for (auto k : range(part_maxima.tiles(2))) {
    const auto more_maxima = part_maxima.load(y.index(0), y.index(1), k);
    const auto new_max = maximum(row_max, max(more_maxima));
    total = total * exp_below<R>(row_max, new_max) +
            sum(part_totals.load(y.index(0), y.index(1), k) * exp_below<R>(more_maxima, new_max));
    row_max = new_max;
  }
  y.store(cast<Y>(exp_below<Y>(chunk, row_max) * reciprocal_or_zero(total)));
}

template <class Y, class X>
Operation<> softmax_of_rows(TensorView<Y> y, TensorView<const X> x) {
  using R = Real<Y, X>;
  const Shape tile = held_row_tile<R>(x.device(), x.shape());
  const Partition<Y> pieces = y.partition(tile);
  if (x.extent(2) <= tile[2]) return kernel_for<softmax_program<Y, X>>("softmax")(pieces, x);
  const bool has_many_rows = x.extent(0) * x.extent(1) >= x.device().multiprocessors();
  if (is_compiled_cpu(x.device()) && x.extent(2) <= longest_cached_row && has_many_rows) {
    return kernel_for<softmax_cached_program<Y, X>>("softmax_cached")(y.partition({1, 1, whole}), x,
                                                                      (x.extent(2) - 1) / row_chunk * row_chunk);
  }
  if (!is_compiled_cpu(x.device()) && has_many_rows)
    return kernel_for<softmax_long_program<Y, X>>("softmax_long")(y.partition({1, 1, whole}), x,
                                                                  long_row_chunk(x.device()));
  const Shape chunks{x.extent(0), x.extent(1), count_tiles(x.extent(2), row_chunk)};
  return with_temporaries<R, R>(x.device(), chunks, chunks, [=](TensorView<R> maxima, TensorView<R> totals) {
    return kernel_for<softmax_statistics_program<Y, X, R>>("softmax_statistics")(maxima.partition({1, 1, 1}),
                                                                                 totals.partition({1, 1, 1}), x)
        .then(kernel_for<softmax_chunk_program<Y, X, R>>("softmax_chunk")(pieces, x, maxima, totals));
  });
}

}  // namespace detail

/// y = exp(x) / sum(exp(x)), along the last axis, which may have any length. A row that is all -inf gives zeros.
template <detail::WritableFloats Y, detail::ReadableFloats X>
Operation<> softmax(Y&& y, const X& x) {
  const detail::Arguments arguments("softmax");
  arguments.need_rank("x", x.shape(), 1, max_rank, "[..., columns]");
  arguments.need_shape("y", y.shape(), x.shape(), "as x is");
  const auto [outputs, inputs] = detail::with_three_axes(arguments, 1, y.view(), x.view());
  return detail::softmax_of_rows(outputs, inputs);
}

}  // namespace tegula::kernels
