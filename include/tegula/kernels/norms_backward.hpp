// The gradients of RMSNorm and LayerNorm.
#pragma once

#include <tegula/kernels/detail/partial_sums.hpp>
#include <tegula/kernels/norms.hpp>

namespace tegula::kernels {
namespace detail {

/// A chunk of one row: x, dy, and dy times the weight. Past the row's end they are zeros.
template <class R>
struct GradientChunk {
  Tile<R, 3> x, dy, weighted;
  Tile<bool, 3> exists;
  std::optional<Tile<R, 3>> added;
};

/// Each program owns a band of rows of `dx`, and one row of `partials` for that band's share of the weight's gradient,
/// with the bias's after it if the norm `IsCentred`. A row of unusual size is first scaled exactly to a magnitude of
/// about 1, so any finite x will do. If it `adds`, dx also gets `added`.
template <bool IsCentred, class R, class DX, class DY, class X, class W>
void norm_backward_program(Out<DX, 3> dx, Out<R, 4> partials, In<DY, 3> dy, In<X, 3> x, In<W, 1> weight,
                           Const<std::int64_t> columns, Const<RowFit> fit, Scalar<R> epsilon, In<DX, 3> added,
                           Const<bool> adds) {
  using Index = const Scalar<std::int64_t>&;
  using Chunk = const GradientChunk<R>&;
  const TileShape<3> tile{1, 1, columns};
  const bool is_held = fit != RowFit::chunked;
  const auto results = dx.tiled(tile);
  const auto shares = partials.tiled({1, 1, 1, columns}, 0);
  const auto share_of_row = 1 / cast<R>(weight.extent(0));
  const auto weight_at = [&](Index k) { return cast<R>(weight.tiled({columns}, 0).load(k)); };
  const auto first_weights = weight_at(0);
  std::vector sums(IsCentred ? 2 : 1, zeros<R>(tile));
  const auto each_sum = [&](const auto& visit) {
    for (std::size_t which = 0; which < sums.size(); ++which) visit(sums[which], static_cast<std::int64_t>(which));
  };
  const auto store_sums = [&](Index k) {
    each_sum([&](const Tile<R, 3>& total, std::int64_t which) { shares.store(expand_dims(total, 0), 0, 0, which, k); });
  };
  if (!is_held) {
    for (auto k : range(results.tiles(2))) store_sums(k);
  }

  for (auto i : range(results.tiles(1))) {
    const auto load = [&](Index k) {
      const auto of = [&](const auto& matrix) {
        return cast<R>(matrix.tiled(tile, 0).load(dx.index(0), dx.offset(1) + i, k));
      };
      const auto above = of(dy);
      return GradientChunk<R>{of(x), above, above * (is_held ? first_weights : weight_at(k)), results.valid(0, i, k),
                              adds ? std::optional(of(added)) : std::nullopt};
    };
    const std::optional<GradientChunk<R>> held = is_held ? std::optional(load(0)) : std::nullopt;
    const auto each_chunk = [&](const auto& visit) {
      if (held) return visit(*held, 0);
      for (auto k : range(results.tiles(2))) visit(load(k), k);
    };
    const auto sum_of = [&](const auto& term) {
      if (held) return tegula::sum(term(*held), 2, keepdims);
      auto total = zeros<double>({1, 1, 1});
      each_chunk([&](Chunk chunk, Index) { total += cast<double>(tegula::sum(term(chunk), 2, keepdims)); });
      return cast<R>(total);
    };
    const auto mean_of = [&](const auto& term) { return sum_of(term) * share_of_row; };

    const auto none = zeros<R>({1, 1, 1});
    auto unit = none + 1, mean = none, correction = none, variance = none, along = none;
    const auto deviation = [&](Chunk chunk) {
      if (!IsCentred) return chunk.x * unit;
      const auto values = fma(chunk.x, unit, -mean) - correction;
      return fit == RowFit::exact ? values : where(chunk.exists, values, 0);
    };
    const auto measure = [&](bool is_careful) {
      if (IsCentred) mean = mean_of([&](Chunk chunk) { return chunk.x * unit; });
      // The mean's rounding error would show where the mean dwarfs the deviations. Only a division leaves a constant
      // row with none.
      if (IsCentred && is_careful) correction = sum_of(deviation) / cast<R>(weight.extent(0));
      variance = mean_of([&](Chunk chunk) { return deviation(chunk) * deviation(chunk); });
      along = mean_of([&](Chunk chunk) { return deviation(chunk) * chunk.weighted; });
    };
    const auto mean_weighted = IsCentred ? mean_of([](Chunk chunk) { return chunk.weighted; }) : none;
    measure(false);
    when(!item((variance > 0x1p-20f) & (variance < 0x1p20f) & (mean * mean <= variance)), [&] {
      auto greatest = none + sqrt(epsilon);
      each_chunk([&](Chunk chunk, Index) { greatest = maximum(greatest, tegula::max(abs(chunk.x), 2, keepdims)); });
      unit = inverse_power_of_two(greatest);
      measure(true);
    });
    // In a constant row, epsilon alone sets the scale, and may have underflowed with the unit.
    const auto radicand = variance + epsilon * unit * unit;
    const auto inverse = where((radicand == 0) & (epsilon > 0), 0, rsqrt(radicand));
    const auto scale = where(variance == 0, rsqrt(epsilon), inverse * unit);
    const auto pull = along * inverse * inverse;
    each_chunk([&](Chunk chunk, Index k) {
      const auto centred = IsCentred ? chunk.weighted - mean_weighted : chunk.weighted;
      const auto own = (centred - deviation(chunk) * pull) * scale;
      results.store(cast<DX>(chunk.added ? own + *chunk.added : own), 0, i, k);
      if (!is_held)
        each_sum([&](Tile<R, 3>& total, std::int64_t which) { total = squeeze(shares.load(0, 0, which, k), 0); });
      sums[0] += chunk.dy * (deviation(chunk) * inverse);
      if constexpr (IsCentred) sums[1] += chunk.dy;
      if (!is_held) store_sums(k);
    });
  }
  if (is_held) store_sums(0);
}

template <class DX, class DY, class X, class W, class... Sums>
Operation<> norm_backward(const char* function, TensorView<DX> output, TensorView<const DY> above,
                          TensorView<const X> input, TensorView<const W> weight, double epsilon,
                          const std::optional<TensorView<const std::type_identity_t<DX>>>& added,
                          TensorView<Sums>... sums) {
  using R = Real<DX, DY, X, W, Sums...>;
  constexpr std::int64_t count = sizeof...(Sums);
  const Arguments arguments(function);
  check_norm(arguments, input.shape(), input.shape(), epsilon, weight.shape());
  arguments.need_shape("dx", output.shape(), input.shape(), "as x is");
  arguments.need_shape("dy", above.shape(), input.shape(), "as x is");
  if (added) arguments.need_shape("dresidual", added->shape(), input.shape(), "as x is");
  (arguments.need_shape("a parameter's gradient", sums.shape(), weight.shape(), "as the weight is"), ...);
  (arguments.need_apart("a parameter's gradient", sums, output), ...);
  if constexpr (count == 2) arguments.need_apart("dweight", sums...);
  if (input.size() == 0) return sequence({ops::fill(sums, 0)...});
  const auto views = with_three_axes(arguments, 1, output, above, input, added.value_or(output));
  const bool adds = added.has_value();
  const Shape shape = std::get<0>(views).shape();
  // A row shares its threads' registers with dy, the weight and the sums.
  const std::int64_t columns = shape[2] > longest_held_row<R> / 2 ? row_chunk : norm_tile<R>(input.device(), shape)[2];
  // Each band adds a row of partial sums, so there are only enough to fill the device.
  const std::int64_t wanted =
      std::max(input.device().multiprocessors(), 1) * std::clamp<std::int64_t>(16384 / columns, 2, 16);
  const std::int64_t band = tile_covering(std::max<std::int64_t>(count_tiles(shape[0] * shape[1], wanted), 4), 1024);
  const std::int64_t bands = count_tiles(shape[1], band);
  return with_temporary<R>(input.device(), {shape[0], bands, count, shape[2]}, [=](TensorView<R> partials) {
    auto [dx, dy, x, more] = views;
    auto stacked = partials.reshape({shape[0] * bands, count, shape[2]}).permute({1, 0, 2});
    std::int64_t which = 0;
    const auto add_up = [&](auto total) {
      ++which;
      return add_partials(as_batch_of_one(total), stacked.slice(0, which - 1, which));
    };
    return sequence({kernel_for<norm_backward_program<count == 2, R, DX, DY, X, W>>(function)(
                         dx.partition({1, band, whole}), partials.partition({1, 1, count, whole}), dy, x, weight,
                         columns, fit_of(shape[2], columns), epsilon, adds ? more : absent<DX>(x, 3), adds),
                     add_up(sums)...});
  });
}

}  // namespace detail

/// The gradients of `rms_norm`'s x and weight, from that of its y.
template <detail::WritableFloats DX, detail::WritableFloats DWeight, detail::ReadableFloats DY,
          detail::ReadableFloats X, detail::ReadableFloats Weight>
Operation<> rms_norm_backward(DX&& dx, DWeight&& dweight, const DY& dy, const X& x, const Weight& weight,
                              double epsilon = 1e-6) {
  return detail::norm_backward("rms_norm_backward", dx.view(), dy.view(), x.view(), weight.view(), epsilon, {},
                               dweight.view());
}

/// The same for `add_rms_norm`, from the gradients of its y and of the `residual` that it wrote. dx is the gradient of
/// both its x and its earlier residual.
template <detail::WritableFloats DX, detail::WritableFloats DWeight, detail::ReadableFloats DY,
          detail::ReadableFloats Residual, detail::ReadableFloats Weight>
Operation<> add_rms_norm_backward(DX&& dx, DWeight&& dweight, const DY& dy,
                                  const TensorView<const detail::ElementOf<DX>>& dresidual, const Residual& residual,
                                  const Weight& weight, double epsilon = 1e-6) {
  return detail::norm_backward("add_rms_norm_backward", dx.view(), dy.view(), residual.view(), weight.view(), epsilon,
                               dresidual, dweight.view());
}

/// The gradients of `layer_norm`'s x, weight and bias.
template <detail::WritableFloats DX, detail::WritableFloats DWeight, detail::WritableFloats DBias,
          detail::ReadableFloats DY, detail::ReadableFloats X, detail::ReadableFloats Weight>
Operation<> layer_norm_backward(DX&& dx, DWeight&& dweight, DBias&& dbias, const DY& dy, const X& x,
                                const Weight& weight, double epsilon = 1e-5) {
  return detail::norm_backward("layer_norm_backward", dx.view(), dy.view(), x.view(), weight.view(), epsilon, {},
                               dweight.view(), dbias.view());
}

}  // namespace tegula::kernels
