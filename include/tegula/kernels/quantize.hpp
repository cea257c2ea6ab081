// To and from block-scaled formats. The element types of `values` and `scales` choose one:
//   NVFP4  uint8_t, two e2m1 in each   an e4m3 for each 16 numbers
//   MXFP4  the same                    an e8m0 for each 32
//   MXFP8  e4m3 or e5m2                an e8m0 for each 32
// Blocks lie along the last axis. A number is its value times its block's scale, times the tensor's if there is one.
#pragma once

#include <tegula/kernels/detail/block_formats.hpp>
#include <tegula/kernels/reductions.hpp>

namespace tegula::kernels {
namespace detail {

template <class Format, class X, class... Whole>
void quantize_program(Out<typename Format::Stored, 3> values, Out<typename Format::Scale, 3> scales, In<X, 3> x,
                      TensorScale<Whole>... tensor_scale) {
  const TileShape<3> tile{1, values.tile_extent(1), values.tile_extent(2) * Format::per_byte};
  using R = Real<X>;
  const auto blocks =
      in_blocks<Format>(cast<R>(x.tiled(tile, 0).load(values.index(0), values.index(1), values.index(2))));
  const auto overall = cast<R>(value_of(tensor_scale...));
  const auto greatest = expand_dims(tegula::max(abs(blocks), 2), 2);
  // A tensor of zeros has a scale of 0.
  const auto wanted = where(greatest == 0, 0, greatest / (Format::largest * abs(overall)));
  assert_that(!(wanted > Format::greatest_wanted_scale),
              Format::is_mx ? "quantize: a number is infinite, or too large for an e8m0 scale"
                            : "quantize: a number is infinite, or too large for an e4m3 scale; pass the tensor scale "
                              "that nvfp4_tensor_scale gives");
  // A power of two that was rounded down could cut off half of a number.
  const auto scale = cast<typename Format::Scale>(wanted, Format::is_mx ? Rounding::up : Rounding::nearest_even);
  const auto unit = cast<R>(scale) * overall;
  const auto elements = cast<typename Format::Element>(blocks / where(unit == 0, highest<R>, unit));
  values.store(bitcast<typename Format::Stored>(pack(reshape(elements, tile))));
  scales.store(reshape(scale, scales.tile_shape()));
}

template <class Format, class Y, class... Whole>
void dequantize_program(Out<Y, 3> y, In<typename Format::Stored, 3> values, In<typename Format::Scale, 3> scales,
                        TensorScale<Whole>... tensor_scale) {
  const BlockTiles<Format> tiles(values, scales, y.tile_extent(1), y.tile_extent(2));
  const auto own = [&](const auto& part) { return part.load(y.index(0), y.index(1), y.index(2)); };
  // Before a tensor's scale has been applied, an MX number may be past f32's range.
  using R = std::conditional_t<Format::is_mx && sizeof...(Whole) == 1, double, Real<Y>>;
  const auto blocks = in_blocks<Format>(cast<R>(Format::unpacked(own(tiles.values))));
  const auto scale = reshape(cast<R>(Format::widened(own(tiles.scales))), {blocks.extent(0), blocks.extent(1), 1});
  y.store(cast<Y>(reshape(blocks * scale * cast<R>(value_of(tensor_scale...)), y.tile_shape())));
}

/// A tile of whole blocks of [outer, rows, columns], with 32 numbers for each of 128 threads.
template <class Format>
Shape tile_of_blocks(const Shape& shape) {
  const std::int64_t columns = tile_covering(std::max<std::int64_t>(shape[2], Format::block), 1024);
  return {1, tile_covering(shape[1], 4096 / columns), columns};
}

struct GreatestMagnitude {
  static constexpr const char* name = "nvfp4_tensor_scale";
  template <class Y, class X>
  using Running = Real<Y, X>;
  template <class R>
  static constexpr R identity = 0;
  static auto combine(const auto& a, const auto& b) { return maximum(a, abs(b)); }
  static auto of_tile(const auto& tile) { return tegula::max(abs(tile)); }
};

}  // namespace detail

/// Scales each block so that its greatest magnitude is about the type's, and rounds. An e4m3 scale is rounded to
/// nearest, and an e8m0 scale up. A NaN makes its block's scale NaN, and a number that no scale reaches fails the
/// operation. `tensor_scale`, if given, holds one float.
template <detail::Writable Values, detail::Writable Scales, detail::ReadableFloats X, detail::Readable... Whole>
requires(sizeof...(Whole) <= 1) Operation<> quantize(Values&& values, Scales&& scales, const X& x,
                                                     const Whole&... tensor_scale) {
  using namespace detail;
  using Format = FormatOf<Values, Scales>;
  const Arguments arguments("quantize");
  arguments.need_rank("x", x.shape(), 1, max_rank, "[..., columns]");
  Format::check(arguments, "values", values.shape(), "scales", scales.shape(), x.shape());
  auto [stored, scaling, numbers] = with_three_axes(arguments, 1, values.view(), scales.view(), x.view());
  const Shape tile = tile_of_blocks<Format>(numbers.shape());
  return kernel_for<quantize_program<Format, ElementOf<X>, ElementOf<Whole>...>>("quantize")(
      stored.partition({1, tile[1], tile[2] / Format::per_byte}),
      scaling.partition({1, tile[1], tile[2] / Format::block}), numbers,
      as_tensor_scale(arguments, tensor_scale.view())...);
}

/// y = values * scales * tensor_scale.
template <detail::WritableFloats Y, detail::Readable Values, detail::Readable Scales, detail::Readable... Whole>
requires(sizeof...(Whole) <= 1) Operation<> dequantize(Y&& y, const Values& values, const Scales& scales,
                                                       const Whole&... tensor_scale) {
  using namespace detail;
  using Format = FormatOf<Values, Scales>;
  const Arguments arguments("dequantize");
  arguments.need_rank("y", y.shape(), 1, max_rank, "[..., columns]");
  Format::check(arguments, "values", values.shape(), "scales", scales.shape(), y.shape());
  auto [numbers, stored, scaling] = with_three_axes(arguments, 1, y.view(), values.view(), scales.view());
  return kernel_for<dequantize_program<Format, ElementOf<Y>, ElementOf<Whole>...>>("dequantize")(
      numbers.partition(tile_of_blocks<Format>(numbers.shape())), stored, scaling,
      as_tensor_scale(arguments, tensor_scale.view())...);
}

/// The tensor's scale with which NVFP4 just reaches the greatest magnitude in x. `result` has one element.
template <detail::WritableFloats Result, detail::ReadableFloats X>
Operation<> nvfp4_tensor_scale(Result&& result, const X& x) {
  return detail::extreme_of<detail::GreatestMagnitude>(result.view(), x.view(), 6 * 448);
}

}  // namespace tegula::kernels
