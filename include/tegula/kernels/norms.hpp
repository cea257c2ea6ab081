// RMSNorm and LayerNorm along the last axis, alone or after adding to a residual.
#pragma once

#include <cmath>
#include <optional>
#include <tegula/kernels/detail/exact.hpp>
#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels {
namespace detail {

/// How a row lies in a program's tile.
enum class RowFit : std::uint8_t { exact, padded, chunked };

inline RowFit fit_of(std::int64_t length, std::int64_t columns) {
  return length == columns ? RowFit::exact : length < columns ? RowFit::padded : RowFit::chunked;
}

/// A CPU must copy a tile that has padding. A model has few widths, so there each gets code of its own.
template <class R>
Shape norm_tile(Device device, const Shape& shape) {
  if (!is_compiled_cpu(device) && shape[2] > longest_held_row<R>) return {1, 1, long_row_chunk(device)};
  if (!is_compiled_cpu(device) || shape[2] > longest_held_row<R>) return row_tile<R>(shape);
  return {1, tile_covering(shape[1], 4096 / tile_covering(shape[2], 4096)), shape[2]};
}

/// LayerNorm's weights and bias take twice the row's traffic in L2. If its rows are very long and fill the GPU, it is
/// faster to read them twice than to wait for a cluster.
template <class R, class... Bias>
Shape forward_norm_tile(Device device, const Shape& shape) {
  const Shape held = held_row_tile<R>(device, shape);
  const bool is_read_twice =
      sizeof...(Bias) > 0 && shape[2] > 1 << 17 && shape[0] * shape[1] >= device.multiprocessors();
  return held[2] > longest_held_row<R> && !is_read_twice ? held : norm_tile<R>(device, shape);
}

/// A program's rows: either one tile that stays in registers, or chunks that each pass loads again. `load(columns, k)`
/// returns chunk k, padded with zeros.
template <class R, class Y, class Load>
class RowPasses {
 public:
  using Chunk = const Tile<R, 3>&;
  using Index = const Scalar<std::int64_t>&;

  RowPasses(const Out<Y, 3>& y, std::int64_t columns, RowFit fit, Load load)
      : y_(y.tiled({1, y.tile_extent(1), columns})), fit_(fit), load_(load) {
    if (fit != RowFit::chunked) held_.emplace(load(columns, 0));
  }

  TileShape<3> column_shape() const { return {1, y_.tile_extent(1), 1}; }

  template <class Visit>
  void each_chunk(const Visit& visit, bool backwards = false) const {
    if (held_) return visit(*held_, 0);
    for (auto i : range(y_.tiles(2))) {
      const Scalar<std::int64_t> k = backwards ? y_.tiles(2) - 1 - i : Scalar<std::int64_t>(i);
      visit(load_(y_.tile_extent(2), k), k);
    }
  }

  /// Each row's sum of `term(chunk, k)`. Chunks are added in f64, so the error does not grow with their number.
  template <class Term>
  Tile<R, 3> total(const Term& term) const {
    if (held_) return tegula::sum(term(*held_, 0), 2, keepdims);
    auto sums = zeros<double>(column_shape());
    each_chunk([&](Chunk chunk, Index k) { sums += cast<double>(tegula::sum(term(chunk, k), 2, keepdims)); });
    return cast<R>(sums);
  }

  bool is_long() const { return !held_ || y_.tile_extent(2) > longest_held_row<R>; }

  /// Each held row's mean, and the sum of its squared deviations. The mean square less the squared mean would cancel.
  std::pair<Tile<R, 3>, Tile<R, 3>> mean_and_squares(const Scalar<R>& share) const {
    const auto mean = tegula::sum(*held_, 2, keepdims) * share, deviation = masked(*held_ - mean, 0);
    return {mean, tegula::sum(deviation * deviation, 2, keepdims)};
  }

  /// The same in one pass, from the deviations from a `guess` at the mean. If that is so far off that the sum would
  /// cancel, the sum is NaN.
  std::pair<Tile<R, 3>, Tile<R, 3>> mean_and_squares(const Scalar<R>& share, const Tile<R, 3>& guess) const {
    auto sums = zeros<double>(column_shape()), squares = sums;
    each_chunk([&](Chunk chunk, Index k) {
      const auto deviation = masked(chunk - guess, k);
      sums += cast<double>(tegula::sum(deviation, 2, keepdims));
      squares += cast<double>(tegula::sum(deviation * deviation, 2, keepdims));
    });
    const auto step = cast<R>(sums) * share, centred = cast<R>(squares) - cast<R>(sums) * step;
    constexpr R most_cancellation = sizeof(Y) < sizeof(R) ? 256 : 4;
    return {guess + step, where(cast<R>(squares) <= centred * most_cancellation, centred, NAN)};
  }

  /// Chunk k's values, with zeros past the end of the row.
  Tile<R, 3> masked(Chunk values, Index k) const {
    return fit_ == RowFit::exact ? values : where(y_.valid(0, 0, k), values, 0);
  }

  /// Stores `normalised(chunk, k)`, times the weight and plus the bias.
  template <class Normalised, class W, class... Bias>
  void store(const Normalised& normalised, const In<W, 1>& weight, const In<Bias, 1>&... bias) const {
    const auto store_chunk = [&](Chunk chunk, Index k) {
      const auto part_of = [&](const auto& vector) { return cast<R>(vector.tiled({y_.tile_extent(2)}).load(k)); };
      y_.store(cast<Y>(((normalised(chunk, k) * part_of(weight)) + ... + part_of(bias))), 0, 0, k);
    };
    // Backwards, it starts with what a cache still holds.
    each_chunk(store_chunk, true);
  }

 private:
  OutTiles<Y, 3> y_;
  RowFit fit_;
  Load load_;
  std::optional<Tile<R, 3>> held_;
};

/// For each row, normalised values are `(x - mean) * scale`.
template <class R>
struct RowMoments {
  Tile<R, 3> mean, scale;
  /// The squares may have overflowed or underflowed, or the rounding of the mean may show in the result.
  Tile<bool, 3> is_suspect;
};

template <bool IsCentred, class R, class Y, class Load, class Reload>
RowMoments<R> moments_of(const RowPasses<R, Y, Load>& rows, const Reload& reload, const Scalar<std::int64_t>& length,
                         const Scalar<R>& epsilon) {
  const auto share = 1 / cast<R>(length);
  const auto square = [](const Tile<R, 3>& chunk, const Scalar<std::int64_t>&) { return chunk * chunk; };
  const auto [mean, squares] = !IsCentred ? std::pair(zeros<R>(rows.column_shape()), rows.total(square))
                               : rows.is_long()
                                   ? rows.mean_and_squares(share, tegula::sum(reload(32, 0), 2, keepdims) * (R{1} / 32))
                                   : rows.mean_and_squares(share);
  const auto radicand = squares * share + epsilon;
  auto is_trusted = (radicand >= std::numeric_limits<R>::min() * 0x1p26f) & (radicand < highest<R>);
  if constexpr (IsCentred) {
    // The mean's rounding error, in standard deviations, grows with the mean. With no deviation there was none.
    constexpr R most_deviations = sizeof(Y) < sizeof(R) ? 256 : 8;
    const auto least_deviation = mean * (1 / most_deviations);
    is_trusted &= (least_deviation * least_deviation <= squares * share) | (squares == 0);
  }
  return {mean, rsqrt(radicand), !is_trusted};
}

/// The slow path, for any finite values. Each suspect row is scaled exactly to a magnitude of about 1, and its mean is
/// held as the sum of two numbers. Other rows keep their moments, so that no row's bits depend on its neighbours.
template <class R, class Y, class Load, class W, class... Bias>
void normalize_scaled(const RowPasses<R, Y, Load>& rows, const RowMoments<R>& moments, const Scalar<R>& epsilon,
                      const In<W, 1>& weight, const In<Bias, 1>&... bias) {
  using Chunk = const Tile<R, 3>&;
  using Index = const Scalar<std::int64_t>&;
  const auto count = cast<R>(weight.extent(0));
  auto mean = zeros<R>(rows.column_shape()), correction = mean;
  auto greatest = mean + sqrt(epsilon);
  rows.each_chunk([&](Chunk chunk, Index) { greatest = maximum(greatest, tegula::max(abs(chunk), 2, keepdims)); });
  const auto unit = where(moments.is_suspect, inverse_power_of_two(greatest), 1);
  const auto deviation = [&](Chunk chunk, Index k) { return rows.masked(chunk * unit - mean - correction, k); };
  if constexpr (sizeof...(Bias) > 0) {
    mean = where(moments.is_suspect, rows.total(deviation) / count, moments.mean);
    correction = where(moments.is_suspect, rows.total(deviation) / count, 0);
  }
  const auto squares = rows.total([&](Chunk chunk, Index k) { return deviation(chunk, k) * deviation(chunk, k); });
  // An epsilon that underflows must still keep a constant row from 0 / 0.
  const auto least = where(epsilon > 0, std::numeric_limits<R>::min(), R{0});
  const auto scale =
      where(moments.is_suspect, rsqrt(squares / count + maximum(epsilon * unit * unit, least)), moments.scale);
  rows.store([&](Chunk chunk, Index k) { return deviation(chunk, k) * scale; }, weight, bias...);
}

/// LayerNorm if there is a bias, and else RMSNorm. `load` is called once for rows that are held, and may then have
/// effects. `reload` gives the same values from memory.
template <class R, class Y, class Load, class Reload, class W, class... Bias>
void normalize(const Out<Y, 3>& y, std::int64_t columns, RowFit fit, const Load& load, const Reload& reload,
               const Scalar<R>& epsilon, const In<W, 1>& weight, const In<Bias, 1>&... bias) {
  constexpr bool is_centred = sizeof...(Bias) > 0;
  const RowPasses<R, Y, Load> rows(y, columns, fit, load);
  const RowMoments<R> moments = moments_of<is_centred>(rows, reload, weight.extent(0), epsilon);
  const auto normalised = [&](const Tile<R, 3>& chunk, const Scalar<std::int64_t>&) {
    return (is_centred ? chunk - moments.mean : chunk) * moments.scale;
  };
  // Small chunks keep the rare path from raising the kernel's number of registers.
  const RowPasses<R, Y, Reload> again(y, count_tiles(columns, 16), RowFit::chunked, reload);
  when(
      !any(moments.is_suspect), [&] { rows.store(normalised, weight, bias...); },
      [&] { normalize_scaled(again, moments, epsilon, weight, bias...); });
}

template <class R, class Y, class X, class W, class... Bias>
void norm_program(Out<Y, 3> y, In<X, 3> x, Const<std::int64_t> columns, Const<RowFit> fit, Scalar<R> epsilon,
                  In<W, 1> weight, In<Bias, 1>... bias) {
  const auto load = [&](std::int64_t width, const Scalar<std::int64_t>& k) {
    return cast<R>(x.tiled({1, y.tile_extent(1), width}, 0).load(y.index(0), y.index(1), k));
  };
  normalize(y, columns, fit, load, load, epsilon, weight, bias...);
}

template <class R, class Y, class Residual, class X, class W, class... Bias>
void add_norm_program(Out<Y, 3> y, Out<Residual, 3> residual, In<X, 3> x, Const<std::int64_t> columns,
                      Const<RowFit> fit, Scalar<R> epsilon, In<W, 1> weight, In<Bias, 1>... bias) {
  const TileShape<3> tile{1, y.tile_extent(1), columns};
  const auto residual_tiles = residual.tiled(tile, 0);
  const auto update = [&](const Scalar<std::int64_t>& k) {
    const auto updated = cast<Residual>(cast<R>(residual_tiles.load(0, 0, k)) +
                                        cast<R>(x.tiled(tile, 0).load(y.index(0), y.index(1), k)));
    residual_tiles.store(updated, 0, 0, k);
    return updated;
  };
  const bool is_held = fit != RowFit::chunked;
  if (!is_held) {
    for (auto k : range(residual_tiles.tiles(2))) update(k);
  }
  const auto reload = [&](std::int64_t width, const Scalar<std::int64_t>& k) {
    return cast<R>(residual.tiled({1, tile[1], width}, 0).load(0, 0, k));
  };
  const auto load = [&](std::int64_t width, const Scalar<std::int64_t>& k) {
    return is_held ? cast<R>(update(k)) : reload(width, k);
  };
  normalize(y, columns, fit, load, reload, epsilon, weight, bias...);
}

template <class... Bias>
void check_norm(const Arguments& arguments, const Shape& y, const Shape& x, double epsilon, const Shape& weight,
                const Bias&... bias) {
  arguments.need_rank("x", x, 1, max_rank, "[..., columns]");
  arguments.need_shape("y", y, x, "as x is");
  arguments.need_shape("the weight", weight, {x[-1]}, "as a row of x is");
  (arguments.need_shape("the bias", bias, {x[-1]}, "as a row of x is"), ...);
  if (!(epsilon >= 0 && std::isfinite(epsilon))) {
    arguments.refuse("epsilon is " + std::to_string(epsilon) + ", but must be finite and not negative");
  }
}

template <class Y, class X, class W, class... Bias>
Operation<> norm(const char* function, TensorView<Y> output, TensorView<const X> input, double epsilon,
                 TensorView<const W> weight, TensorView<const Bias>... bias) {
  const Arguments arguments(function);
  check_norm(arguments, output.shape(), input.shape(), epsilon, weight.shape(), bias.shape()...);
  if (input.size() == 0) return {};
  auto [y, x] = with_three_axes(arguments, 1, output, input);
  using R = Real<Y, X, W, Bias...>;
  const Shape tile = forward_norm_tile<R, Bias...>(x.device(), x.shape());
  return kernel_for<norm_program<R, Y, X, W, Bias...>>(function)(
      y.partition({1, tile[1], whole}), x, tile[2], fit_of(x.extent(2), tile[2]), epsilon, weight, bias...);
}

template <class Y, class Residual, class X, class W, class... Bias>
Operation<> add_norm(const char* function, TensorView<Y> output, TensorView<Residual> residual,
                     TensorView<const X> input, double epsilon, TensorView<const W> weight,
                     TensorView<const Bias>... bias) {
  const Arguments arguments(function);
  check_norm(arguments, output.shape(), input.shape(), epsilon, weight.shape(), bias.shape()...);
  arguments.need_shape("the residual", residual.shape(), input.shape(), "as x is");
  if (input.size() == 0) return {};
  auto [y, residual_rows, x] = with_three_axes(arguments, 1, output, residual, input);
  using R = Real<Y, Residual, X, W, Bias...>;
  const Shape tile = forward_norm_tile<R, Bias...>(x.device(), x.shape());
  const Shape piece{1, tile[1], whole};
  return kernel_for<add_norm_program<R, Y, Residual, X, W, Bias...>>(function)(
      y.partition(piece), residual_rows.partition(piece), x, tile[2], fit_of(x.extent(2), tile[2]), epsilon, weight,
      bias...);
}

}  // namespace detail

/// y = x / sqrt(mean(x^2) + epsilon) * weight.
template <detail::WritableFloats Y, detail::ReadableFloats X, detail::ReadableFloats Weight>
Operation<> rms_norm(Y&& y, const X& x, const Weight& weight, double epsilon = 1e-6) {
  return detail::norm("rms_norm", y.view(), x.view(), epsilon, weight.view());
}

/// y = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias.
template <detail::WritableFloats Y, detail::ReadableFloats X, detail::ReadableFloats Weight,
          detail::ReadableFloats Bias>
Operation<> layer_norm(Y&& y, const X& x, const Weight& weight, const Bias& bias, double epsilon = 1e-5) {
  return detail::norm("layer_norm", y.view(), x.view(), epsilon, weight.view(), bias.view());
}

/// residual += x, then y = rms_norm(residual), in one launch.
template <detail::WritableFloats Y, detail::WritableFloats Residual, detail::ReadableFloats X,
          detail::ReadableFloats Weight>
Operation<> add_rms_norm(Y&& y, Residual&& residual, const X& x, const Weight& weight, double epsilon = 1e-6) {
  return detail::add_norm("add_rms_norm", y.view(), residual.view(), x.view(), epsilon, weight.view());
}

/// residual += x, then y = layer_norm(residual), in one launch.
template <detail::WritableFloats Y, detail::WritableFloats Residual, detail::ReadableFloats X,
          detail::ReadableFloats Weight, detail::ReadableFloats Bias>
Operation<> add_layer_norm(Y&& y, Residual&& residual, const X& x, const Weight& weight, const Bias& bias,
                           double epsilon = 1e-5) {
  return detail::add_norm("add_layer_norm", y.view(), residual.view(), x.view(), epsilon, weight.view(), bias.view());
}

}  // namespace tegula::kernels
