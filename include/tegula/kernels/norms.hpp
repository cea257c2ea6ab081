// RMSNorm and LayerNorm along the last axis, alone or after adding to a residual stream.
#pragma once

#include <cmath>
#include <optional>
#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels {
namespace detail {

/// How a row lies in a program's tile.
enum class RowFit : std::uint8_t { exact, padded, chunked };

inline RowFit fit_of(std::int64_t length, std::int64_t columns) {
  return length == columns ? RowFit::exact : length < columns ? RowFit::padded : RowFit::chunked;
}

/// A program's rows, as a tile that it holds or as chunks that it reads again on each pass.
template <class R, class Load>
class RowPasses {
 public:
  RowPasses(const Scalar<std::int64_t>& chunks, bool is_held, Load load) : chunks_(chunks), load_(load) {
    if (is_held) held_.emplace(load(0));
  }

  template <class Visit>
  void each_chunk(const Visit& visit) const {
    if (held_) return visit(*held_, 0);
    for (auto k : range(chunks_)) visit(load_(k), k);
  }

 private:
  Scalar<std::int64_t> chunks_;
  Load load_;
  std::optional<Tile<R, 3>> held_;
};

/// LayerNorm if there is a bias, and else RMSNorm. `load(k)` gives chunk k of the program's rows, padded with zeros.
template <class R, class Y, class Load, class W, class... Bias>
void normalize(const OutTiles<Y, 3>& y, const Load& load, RowFit fit, const Scalar<R>& epsilon, const In<W, 1>& weight,
               const In<Bias, 1>&... bias) {
  using Chunk = const Tile<R, 3>&;
  using Index = const Scalar<std::int64_t>&;
  constexpr bool is_centred = sizeof...(Bias) > 0;
  const RowPasses<R, Load> rows(y.tiles(2), fit != RowFit::chunked, load);
  const auto share = 1 / cast<R>(weight.extent(0));
  auto mean = zeros<R>({1, y.tile_extent(1), 1});
  auto squares = mean;
  if constexpr (is_centred) {
    rows.each_chunk([&](Chunk chunk, Index) { mean += sum(chunk, 2, keepdims); });
    mean *= share;
  }
  // The variance has a pass of its own, since the mean square less the squared mean would cancel.
  rows.each_chunk([&](Chunk chunk, Index k) {
    auto deviation = is_centred ? chunk - mean : chunk;
    if (is_centred && fit != RowFit::exact) deviation = where(y.valid(0, 0, k), deviation, 0);
    squares += sum(deviation * deviation, 2, keepdims);
  });
  const auto scale = rsqrt(squares * share + epsilon);
  rows.each_chunk([&](Chunk chunk, Index k) {
    const auto part_of = [&](const auto& vector) { return cast<R>(vector.tiled({y.tile_extent(2)}).load(k)); };
    y.store(cast<Y>((((is_centred ? chunk - mean : chunk) * scale * part_of(weight)) + ... + part_of(bias))), 0, 0, k);
  });
}

template <class Y, class X, class W, class... Bias>
void norm_program(Out<Y, 3> y, In<X, 3> x, Const<std::int64_t> columns, Const<RowFit> fit, Scalar<Real<Y, X>> epsilon,
                  In<W, 1> weight, In<Bias, 1>... bias) {
  using R = Real<Y, X>;
  const TileShape<3> tile{1, y.tile_extent(1), columns};
  const auto load = [&](const Scalar<std::int64_t>& k) {
    return cast<R>(x.tiled(tile).load(y.index(0), y.index(1), k));
  };
  normalize<R>(y.tiled(tile), load, fit, epsilon, weight, bias...);
}

template <class Y, class Stream, class X, class W, class... Bias>
void add_norm_program(Out<Y, 3> y, Out<Stream, 3> residual, In<X, 3> x, Const<std::int64_t> columns, Const<RowFit> fit,
                      Scalar<Real<Y, Stream, X>> epsilon, In<W, 1> weight, In<Bias, 1>... bias) {
  using R = Real<Y, Stream, X>;
  const TileShape<3> tile{1, y.tile_extent(1), columns};
  const auto stream = residual.tiled(tile);
  const auto update = [&](const Scalar<std::int64_t>& k) {
    const auto updated =
        cast<Stream>(cast<R>(stream.load(0, 0, k)) + cast<R>(x.tiled(tile).load(y.index(0), y.index(1), k)));
    stream.store(updated, 0, 0, k);
    return updated;
  };
  const bool is_held = fit != RowFit::chunked;
  if (!is_held) {
    for (auto k : range(stream.tiles(2))) update(k);
  }
  const auto load = [&](const Scalar<std::int64_t>& k) { return cast<R>(is_held ? update(k) : stream.load(0, 0, k)); };
  normalize<R>(y.tiled(tile), load, fit, epsilon, weight, bias...);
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
  const Shape tile = row_tile<Real<Y, X>>(x.shape());
  return kernel_for<norm_program<Y, X, W, Bias...>>(function)(y.partition({1, tile[1], whole}), x, tile[2],
                                                              fit_of(x.extent(2), tile[2]), epsilon, weight, bias...);
}

template <class Y, class Stream, class X, class W, class... Bias>
Operation<> add_norm(const char* function, TensorView<Y> output, TensorView<Stream> residual, TensorView<const X> input,
                     double epsilon, TensorView<const W> weight, TensorView<const Bias>... bias) {
  const Arguments arguments(function);
  check_norm(arguments, output.shape(), input.shape(), epsilon, weight.shape(), bias.shape()...);
  arguments.need_shape("the residual", residual.shape(), input.shape(), "as x is");
  if (input.size() == 0) return {};
  auto [y, stream, x] = with_three_axes(arguments, 1, output, residual, input);
  const Shape tile = row_tile<Real<Y, Stream, X>>(x.shape());
  const Shape piece{1, tile[1], whole};
  return kernel_for<add_norm_program<Y, Stream, X, W, Bias...>>(function)(
      y.partition(piece), stream.partition(piece), x, tile[2], fit_of(x.extent(2), tile[2]), epsilon, weight, bias...);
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
