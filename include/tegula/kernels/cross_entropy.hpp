// Cross-entropy with integer labels, alone or fused with the linear layer that makes its logits.
#pragma once

#include <tegula/kernels/gemm.hpp>
#include <tegula/kernels/softmax.hpp>

namespace tegula::kernels {

struct CrossEntropyOptions {
  /// A row with this label has a loss and a gradient of 0.
  std::int64_t ignore_index = -100;
  /// In `linear_cross_entropy`, how many rows' logits exist at once. With 0, it is a quarter of them, or 1,024 if that
  /// is more.
  std::int64_t chunk_rows = 0;
};

namespace detail {

/// A program's rows of logits, which it reads in chunks. `load(k)` gives chunk k, padded with -inf. `Y` is the type of
/// the gradient, whose precision the exponentials need.
template <class Y, class R, class Load>
class Logits {
 public:
  template <class I>
  Logits(Load load, const Scalar<std::int64_t>& classes, std::int64_t columns, const Tile<I, 3>& labels,
         const Tile<bool, 3>& exists, const Scalar<std::int64_t>& ignored)
      : label(cast<std::int64_t>(labels)),
        counts(exists & (label != ignored)),
        load_(load),
        columns_(columns),
        chunks_(ceil_divide(classes, columns)) {
    const auto is_class = (label >= 0) & (label < classes);
    assert_that(is_class | !counts, "cross_entropy: a label is neither a class nor ignore_index");
    counts &= is_class;
  }

  Tile<std::int64_t, 3> label;
  Tile<bool, 3> counts;

  /// Each row's maximum, and the logarithm of the sum of the exponentials below that.
  std::pair<Tile<R, 3>, Tile<R, 3>> maximum_and_log_total() const {
    auto row_max = full<R>(label.shape(), lowest<R>);
    auto total = zeros<R>(label.shape());
    for (auto k : range(chunks_)) {
      const auto chunk = load_(k);
      const auto new_max = maximum(row_max, tegula::max(chunk, 2, keepdims));
      total = total * exp_below<R>(row_max, new_max) + tegula::sum(exp_below<Y>(chunk, new_max), 2, keepdims);
      row_max = new_max;
    }
    return {row_max, log(total)};
  }

  /// Stores `weight * (softmax - one_hot(label))`.
  void store_gradient(const OutTiles<Y, 3>& gradient, const Tile<R, 3>& row_max, const Tile<R, 3>& log_total,
                      const Tile<R, 3>& weight) const {
    const auto share = exp(-log_total) * weight;
    for (auto k : range(chunks_)) {
      const auto column = cast<int>(clip(label - k * columns_, -1, columns_));
      const auto weighted = exp_below<Y>(load_(k), row_max) * share;
      const auto values = where(iota<int>({1, 1, columns_}, 2) == column, weighted - weight, weighted);
      gradient.store(cast<Y>(where(counts, values, 0)), 0, 0, k);
    }
  }

 private:
  Load load_;
  std::int64_t columns_;
  Scalar<std::int64_t> chunks_;
};

/// Those of an input, at the rows of a piece.
template <class Y, class R, class Piece, class X, class I>
auto logits_at(const Out<Piece, 3>& piece, const In<X, 3>& logits, const In<I, 3>& labels, std::int64_t columns,
               const Scalar<std::int64_t>& ignored) {
  const TileShape<3> tile{1, piece.tile_extent(1), columns};
  const auto load = [=](const Scalar<std::int64_t>& k) {
    return load_as(logits, tile, lowest<R>, piece.index(0), piece.index(1), k);
  };
  const auto tiles = labels.tiled({1, tile[1], 1}, 0);
  return Logits<Y, R, decltype(load)>(load, logits.extent(2), columns, tiles.load(piece.index(0), piece.index(1), 0),
                                      tiles.valid(piece.index(0), piece.index(1), 0), ignored);
}

template <class R, class X, class I>
void cross_entropy_program(Out<R, 3> losses, Out<R, 3> lse, In<X, 3> logits, In<I, 3> labels,
                           Scalar<std::int64_t> ignored, Const<std::int64_t> columns) {
  const auto rows = logits_at<X, R>(losses, logits, labels, columns, ignored);
  const auto row = losses.offset(1) + iota(losses.tile_shape(), 1);
  const auto target = cast<R>(logits.gather(indices(losses.index(0), row, rows.label), rows.counts, 0));
  const auto [row_max, log_total] = rows.maximum_and_log_total();
  losses.store(where(rows.counts, row_max - target + log_total, 0));
  lse.store(row_max + log_total);
}

template <class R, class Y, class X, class I>
void cross_entropy_backward_program(Out<Y, 3> dlogits, In<R, 3> dlosses, In<R, 3> lse, In<X, 3> logits, In<I, 3> labels,
                                    Scalar<std::int64_t> ignored, Const<std::int64_t> columns) {
  const auto rows = logits_at<Y, R>(dlogits, logits, labels, columns, ignored);
  const auto per_row = [&](const In<R, 3>& x) {
    return x.tiled(rows.label.shape(), 0).load(dlogits.index(0), dlogits.index(1), 0);
  };
  auto row_max = per_row(lse), log_total = zeros_like(row_max);
  // The rounding of a larger log-sum-exp would show in the gradient.
  const auto is_coarse = rows.counts & (abs(row_max) > (sizeof(Y) <= 2 ? 2048 : 64));
  when(any(is_coarse), [&] {
    const auto exact = rows.maximum_and_log_total();
    row_max = where(is_coarse, exact.first, row_max);
    log_total = where(is_coarse, exact.second, log_total);
  });
  rows.store_gradient(dlogits.tiled({1, dlogits.tile_extent(1), columns}), row_max, log_total, per_row(dlosses));
}

/// Writes the losses, and replaces the logits by their gradients.
template <class R, class T, class I>
void logits_to_gradients_program(Out<R, 3> losses, Out<T, 3> logits, In<R, 3> dlosses, In<I, 3> labels,
                                 Scalar<std::int64_t> ignored, Const<std::int64_t> columns) {
  const auto tiles = logits.tiled({1, losses.tile_extent(1), columns}, lowest<R>);
  const auto load = [&](const Scalar<std::int64_t>& k) { return cast<R>(tiles.load(0, 0, k)); };
  const Logits<T, R, decltype(load)> rows(load, logits.extent(2), columns, labels.load_like(losses, 0), losses.valid(),
                                          ignored);
  const auto target = cast<R>(logits.gather(indices(0, iota(losses.tile_shape(), 1), rows.label), rows.counts, 0));
  const auto [row_max, log_total] = rows.maximum_and_log_total();
  losses.store(where(rows.counts, row_max - target + log_total, 0));
  rows.store_gradient(tiles, row_max, log_total, dlosses.load_like(losses, 0));
}

/// Most of a softmax's gradient is far below f16's least number. So the weights are scaled by a power of two that
/// brings the greatest near f16's greatest, and `inverse` gets what undoes that. It is one program.
inline void amplify_program(Out<float, 1> amplified, Out<float, 1> inverse, In<float, 1> dlosses) {
  constexpr float target = 0x1p14f;
  const auto tiles = dlosses.tiled({row_chunk}, 0);
  Scalar<float> greatest = 0x1p-100f;
  for (auto k : range(tiles.tiles(0))) greatest = maximum(greatest, greatest_finite(tiles.load(k)));
  const auto gain = inverse_power_of_two(greatest) * target;
  for (auto k : range(tiles.tiles(0))) amplified.tiled({row_chunk}).store(tiles.load(k) * gain, k);
  inverse.store(1 / gain);
}

struct Attenuate {
  Tile<float, 2> operator()(const Tile<float, 2>& sums, const TilePlace&, const In<float, 1>& factor) const {
    return sums * item(factor.tiled({1}).load(0));
  }
};

inline Shape logits_tile(const Shape& shape) {
  const std::int64_t columns =
      tile_covering(std::max<std::int64_t>(shape[2], 1), shape[2] > 8 * row_chunk ? 2 * row_chunk : row_chunk);
  return {1, tile_covering(shape[1], 2048 / columns), columns};
}

inline void check_labels(const Arguments& arguments, const Shape& losses, const Shape& logits, const Shape& labels) {
  arguments.need_rank("the logits", logits, 1, max_rank, "[..., classes]");
  arguments.need_shape("labels", labels, without_last(logits), "one for each row");
  arguments.need_shape("losses", losses, labels, "as labels is");
  if (logits[-1] == 0) arguments.refuse("there must be at least one class");
}

template <class R, class X, class I>
Operation<> cross_entropy_of(TensorView<R> losses, TensorView<R> lse, TensorView<const X> input,
                             TensorView<const I> classes, std::int64_t ignored) {
  static_assert(std::is_same_v<R, Real<X>>, "tegula: losses are float, or double for logits of double");
  const Arguments arguments("cross_entropy");
  check_labels(arguments, losses.shape(), input.shape(), classes.shape());
  arguments.need_shape("log_sum_exp", lse.shape(), classes.shape(), "as labels is");
  auto [each, logarithms, logits, labels] =
      with_three_axes(arguments, 1, as_column(losses), as_column(lse), input, as_column(classes));
  const Shape tile = logits_tile(logits.shape());
  return kernel_for<cross_entropy_program<R, X, I>>("cross_entropy")(
      each.partition({1, tile[1], 1}), logarithms.partition({1, tile[1], 1}), logits, labels, ignored, tile[2]);
}

/// The operations that `use(logits, begin, end)` makes for each chunk of rows, each after that chunk's matmul.
template <class T, class Use>
Operation<> for_chunks_of_logits(const Shape& losses, TensorView<const T> x, TensorView<const T> weight,
                                 const Shape& labels, const CrossEntropyOptions& options, Use use) {
  const Arguments arguments("linear_cross_entropy");
  arguments.need_rank("x", x.shape(), 2, 2, "[rows, width]");
  arguments.need_rank("the weight", weight.shape(), 2, 2, "[classes, width]");
  const std::int64_t rows = x.extent(0), classes = weight.extent(0);
  arguments.need_shape("the weight", weight.shape(), {classes, x.extent(1)}, "with x's width");
  check_labels(arguments, losses, {rows, classes}, labels);
  const std::int64_t usual = std::max<std::int64_t>(count_tiles(rows, 4 * 256) * 256, 1024);
  const std::int64_t chunk =
      std::min(options.chunk_rows != 0 ? options.chunk_rows : usual, std::max<std::int64_t>(rows, 1));
  if (chunk < 0 || count_tiles(rows, chunk) > 1024)
    arguments.refuse("chunk_rows is " + std::to_string(chunk) + ", but must be 0, or give at most 1,024 chunks");
  // Rows start on 128-byte lines, however many classes there are.
  return with_temporary<T>(x.device(), {chunk, count_tiles(classes, 64) * 64}, [=](TensorView<T> room) {
    std::vector<Operation<>> steps;
    for (std::int64_t begin = 0; begin < rows; begin += chunk) {
      const std::int64_t end = std::min(begin + chunk, rows);
      auto logits = room.slice(0, 0, end - begin).slice(1, 0, classes);
      steps.push_back(matmul(logits, x.slice(0, begin, end), weight.permute({1, 0})).then(use(logits, begin, end)));
    }
    return sequence(steps);
  });
}

}  // namespace detail

/// losses = log(sum(exp(logits))) - logits[label], along the last axis. `log_sum_exp` gets the first term, for the
/// backward pass. A label that is no class fails the operation, unless it is `ignore_index`.
template <detail::WritableFloats Losses, detail::WritableFloats Logarithms, detail::ReadableFloats Logits,
          detail::ReadableIntegers Labels>
Operation<> cross_entropy(Losses&& losses, Logarithms&& log_sum_exp, const Logits& logits, const Labels& labels,
                          const CrossEntropyOptions& options = {}) {
  return detail::cross_entropy_of(losses.view(), log_sum_exp.view(), logits.view(), labels.view(),
                                  options.ignore_index);
}

/// The same, for the losses alone.
template <detail::WritableFloats Losses, detail::ReadableFloats Logits, detail::ReadableIntegers Labels>
Operation<> cross_entropy(Losses&& losses, const Logits& logits, const Labels& labels,
                          const CrossEntropyOptions& options = {}) {
  using R = detail::ElementOf<Losses>;
  detail::check_labels(detail::Arguments("cross_entropy"), losses.shape(), logits.shape(), labels.shape());
  return detail::with_temporary<R>(
      logits.device(), losses.shape(),
      [each = losses.view(), x = logits.view(), classes = labels.view(), ignored = options.ignore_index](
          TensorView<R> lse) { return detail::cross_entropy_of(each, lse, x, classes, ignored); });
}

/// dlogits = dlosses * (softmax(logits) - one_hot(labels)). `dlosses` broadcasts to the labels' shape.
template <detail::WritableFloats DLogits, detail::ReadableFloats DLosses, detail::ReadableFloats Logarithms,
          detail::ReadableFloats Logits, detail::ReadableIntegers Labels>
Operation<> cross_entropy_backward(DLogits&& dlogits, const DLosses& dlosses, const Logarithms& log_sum_exp,
                                   const Logits& logits, const Labels& labels,
                                   const CrossEntropyOptions& options = {}) {
  using namespace detail;
  const Arguments arguments("cross_entropy_backward");
  check_labels(arguments, labels.shape(), logits.shape(), labels.shape());
  arguments.need_shape("log_sum_exp", log_sum_exp.shape(), labels.shape(), "as labels is");
  arguments.need_shape("dlogits", dlogits.shape(), logits.shape(), "as the logits are");
  auto [results, weights, logarithms, rows, classes] = with_three_axes(
      arguments, 1, dlogits.view(), as_column(broadcast_view(arguments, "dlosses", dlosses.view(), labels.shape())),
      as_column(log_sum_exp.view()), logits.view(), as_column(labels.view()));
  const Shape tile = logits_tile(rows.shape());
  using X = ElementOf<Logits>;
  return kernel_for<cross_entropy_backward_program<Real<X>, ElementOf<DLogits>, X, ElementOf<Labels>>>(
      "cross_entropy_backward")(results.partition({1, tile[1], whole}), weights, logarithms, rows, classes,
                                options.ignore_index, tile[2]);
}

/// `cross_entropy` of x @ weight', for [rows, width] and [classes, width], a chunk of rows at a time. The logits are
/// rounded to x's type.
template <detail::WritableFloats Losses, detail::ReadableFloats X, detail::ReadableFloats Weight,
          detail::ReadableIntegers Labels>
Operation<> linear_cross_entropy(Losses&& losses, const X& x, const Weight& weight, const Labels& labels,
                                 const CrossEntropyOptions& options = {}) {
  detail::Arguments("linear_cross_entropy").need_apart("losses", losses, x, weight, labels);
  const auto use = [each = losses.view(), classes = labels.view(), options](
                       const TensorView<detail::ElementOf<X>>& logits, std::int64_t begin, std::int64_t end) {
    return cross_entropy(TensorView<detail::ElementOf<Losses>>(each).slice(0, begin, end), logits,
                         classes.slice(0, begin, end), options);
  };
  return detail::for_chunks_of_logits(losses.shape(), x.view(), weight.view(), labels.shape(), options, use);
}

/// The same, with the gradients of `sum(dlosses * losses)`, which come from the same logits. `dlosses` broadcasts to
/// the labels' shape. `dweight` is rounded once for each chunk, and may be of a wider type.
template <detail::WritableFloats Losses, detail::WritableFloats DX, detail::WritableFloats DWeight,
          detail::ReadableFloats DLosses, detail::ReadableFloats X, detail::ReadableFloats Weight,
          detail::ReadableIntegers Labels>
Operation<> linear_cross_entropy(Losses&& losses, DX&& dx, DWeight&& dweight, const DLosses& dlosses, const X& x,
                                 const Weight& weight, const Labels& labels, const CrossEntropyOptions& options = {}) {
  using namespace detail;
  using T = ElementOf<X>;
  const Arguments arguments("linear_cross_entropy");
  arguments.need_shape("dx", dx.shape(), x.shape(), "as x is");
  arguments.need_shape("dweight", dweight.shape(), weight.shape(), "as the weight is");
  arguments.need_apart("losses", losses, dx, dweight, dlosses, x, weight, labels);
  arguments.need_apart("dx", dx, dweight, dlosses, x, weight, labels);
  arguments.need_apart("dweight", dweight, dlosses, x, weight, labels);
  const std::tuple views(losses.view(), dx.view(), dweight.view(), x.view(), weight.view(), labels.view());
  const auto* kernel = &kernel_for<logits_to_gradients_program<Real<T>, T, ElementOf<Labels>>>("logits_to_gradients");
  const auto with_weights = [views, kernel, options](TensorView<const Real<T>> weights, const auto&... epilogue) {
    const auto use = [=](TensorView<T> logits, std::int64_t begin, std::int64_t end) {
      auto [each, dinputs, dmatrix, inputs, matrix, classes] = views;
      const auto own = [&](auto vector) { return as_batch_of_one(as_column(vector.slice(0, begin, end))); };
      const Shape tile = logits_tile({1, end - begin, logits.extent(1)});
      return (*kernel)(own(each).partition({1, tile[1], 1}), as_batch_of_one(logits).partition({1, tile[1], whole}),
                       own(weights), own(classes), options.ignore_index, tile[2])
          .then(matmul(dinputs.slice(0, begin, end), logits, matrix, {}, epilogue...))
          .then(matmul(dmatrix, logits.permute({1, 0}), inputs.slice(0, begin, end), {.accumulate = begin > 0},
                       epilogue...));
    };
    return for_chunks_of_logits(std::get<0>(views).shape(), std::get<3>(views), std::get<4>(views),
                                std::get<5>(views).shape(), options, use);
  };
  const auto weights = broadcast_view(arguments, "dlosses", dlosses.view(), labels.shape());
  Operation<> work = with_weights(weights);  // which also checks the shapes
  if (x.extent(0) == 0) return ops::fill(dweight, 0);
  if constexpr (std::is_same_v<T, f16>) {
    return with_temporaries<float, float>(x.device(), labels.shape(), {1},
                                          [=](TensorView<float> amplified, TensorView<float> inverse) {
                                            return kernel_for<amplify_program>("amplify_dlosses")(
                                                       amplified.partition({whole}), inverse.partition({1}), weights)
                                                .then(with_weights(amplified, Attenuate(), inverse));
                                          });
  }
  return work;
}

}  // namespace tegula::kernels
