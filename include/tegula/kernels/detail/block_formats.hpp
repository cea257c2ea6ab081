// The block-scaled formats, which the library tells apart by the element types of their values and scales.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels::detail {

/// Of e2m1, e4m3 or e5m2.
template <class T>
inline constexpr float largest_number = std::is_same_v<T, e2m1>   ? 6
                                        : std::is_same_v<T, e4m3> ? 448
                                                                  : 57344;

template <class StoredAs, class ScaledBy>
struct BlockFormat {
  using Stored = StoredAs;
  using Scale = ScaledBy;
  static constexpr bool is_packed = std::is_same_v<Stored, std::uint8_t>, is_mx = std::is_same_v<Scale, e8m0>;
  static_assert(is_mx ? is_packed || std::is_same_v<Stored, e4m3> || std::is_same_v<Stored, e5m2>
                      : is_packed && std::is_same_v<Scale, e4m3>,
                "tegula: wrong element type: block-scaled values are uint8_t, two e2m1 in each, with e4m3 scales "
                "(NVFP4) or e8m0 scales (MXFP4); or e4m3 or e5m2 with e8m0 scales (MXFP8)");

  using Element = std::conditional_t<is_packed, e2m1, Stored>;
  static constexpr int per_byte = is_packed ? 2 : 1;
  static constexpr int block = is_mx ? 32 : 16;
  static constexpr float largest = largest_number<Element>;
  /// Past this, a scale would saturate and not merely be rounded.
  static constexpr float greatest_wanted_scale = is_mx ? 0x1p127f : 464;

  static Tile<Element, 3> unpacked(const Tile<Stored, 3>& stored) { return unpack<Element>(pack(stored)); }
  /// The scales in f32, as mma_scaled reads them.
  static Tile<float, 3> widened(const Tile<Scale, 3>& scales) { return abs(cast<float>(scales)); }

  /// `shape` is the unpacked shape, whose blocks lie along `axis`.
  static void check(const Arguments& arguments, const std::string& name, const Shape& values,
                    const std::string& scales_name, const Shape& scales, Shape shape, int axis = -1) {
    if (shape[axis] % block != 0) {
      arguments.refuse("the numbers of " + name + " are " + to_string(shape) + ", but " + std::to_string(shape[axis]) +
                       " is not a multiple of " + std::to_string(block) + ", the size of a block");
    }
    shape[axis] /= per_byte;
    arguments.need_shape(name, values, shape, is_packed ? "a byte for each two numbers" : "an element for each number");
    shape[axis] /= block / per_byte;
    arguments.need_shape(scales_name, scales, shape, "a scale for each " + std::to_string(block) + " numbers");
  }
  static Shape shape_of_numbers(Shape values, int axis = -1) {
    values[axis] *= per_byte;
    return values;
  }
};

template <class Values, class Scales>
using FormatOf = BlockFormat<ElementOf<Values>, ElementOf<Scales>>;

/// Tiles of `rows` by `depth` numbers, from a batch of matrices with their blocks along the last axis.
template <class Format>
struct BlockTiles {
  BlockTiles(const In<typename Format::Stored, 3>& all_values, const In<typename Format::Scale, 3>& all_scales,
             std::int64_t rows, std::int64_t depth)
      : values(all_values.tiled({1, rows, depth / Format::per_byte}, 0)),
        scales(all_scales.tiled({1, rows, depth / Format::block}, 0)) {}

  InTiles<typename Format::Stored, 3> values;
  InTiles<typename Format::Scale, 3> scales;
};

/// [1, rows, depth] as [rows, blocks, block].
template <class Format, class T>
Tile<T, 3> in_blocks(const Tile<T, 3>& tile) {
  return reshape(tile, {tile.extent(1), tile.extent(2) / Format::block, Format::block});
}

/// A tensor's scale is optional, so programs take a parameter pack of zero or one.
template <class>
using TensorScale = In<float, 1>;

inline Scalar<float> value_of() { return 1.0f; }
inline Scalar<float> value_of(const In<float, 1>& scale) { return item(scale.tiled({1}).load(0)); }

inline TensorView<const float> as_tensor_scale(const Arguments& arguments, const TensorView<const float>& scale) {
  if (scale.size() != 1)
    arguments.refuse(Arguments::describe("a tensor's scale", scale.shape()) + ", but must have one element");
  return scale.as_strided({1}, {1});
}

}  // namespace tegula::kernels::detail
