// Matmuls in the block-scaled formats of quantize.hpp, with their blocks along K. They accumulate in f32.
#pragma once

#include <tegula/kernels/detail/block_formats.hpp>
#include <tegula/kernels/gemm.hpp>
#include <tegula/kernels/matvec.hpp>

namespace tegula::kernels {
namespace detail {

/// `y` is [batch, 1, rows]. Each block is summed before it is scaled.
template <class Format, class Y, class X, class... Whole>
void block_matvec_program(Out<Y, 3> y, In<typename Format::Stored, 3> a, In<typename Format::Scale, 3> a_scales,
                          In<X, 3> x, Const<std::int64_t> depth, TensorScale<Whole>... tensor_scale) {
  const BlockTiles<Format> matrix(a, a_scales, y.tile_extent(2), depth);
  auto totals = zeros<float>({y.tile_extent(2), depth.value() / Format::block});
  for (auto k : range(matrix.values.tiles(2))) {
    const auto values = matrix.values.load(y.index(0), y.index(2), k);
    const auto scales = matrix.scales.load(y.index(0), y.index(2), k);
    const auto vector = in_blocks<Format>(cast<float>(x.tiled({1, 1, depth}, 0).load(y.index(0), 0, k)));
    const auto blocks = in_blocks<Format>(cast<float>(Format::unpacked(values)));
    totals += tegula::sum(blocks * vector, 2) * matmuls::as_matrix(Format::widened(scales));
  }
  y.store(cast<Y>(reshape(tegula::sum(totals, 1) * value_of(tensor_scale...), y.tile_shape())));
}

struct BlockMatvecTile {
  std::int64_t rows, depth;
  int warps;
};

/// The tile for [batch, rows, columns]. Each thread takes 32 numbers from each of four rows, which share its part of x.
/// Long tiles make more programs, but a partial tile costs as much as a full one.
template <class Format>
BlockMatvecTile block_matvec_tile(const Shape& shape) {
  const std::int64_t columns = std::max<std::int64_t>(shape[2], Format::block);
  const bool is_long = count_tiles(columns, 2048) * 2048 <= columns + columns / 8;
  const std::int64_t depth = is_long ? 2048 : tile_covering(columns, 1024);
  const std::int64_t rows = tile_covering(shape[1], is_long ? 4 : 16384 / depth);
  return {rows, depth, static_cast<int>(count_tiles(rows * depth, 4096))};
}

/// One program's accumulator, over the tiles from `begin` up to `end` along K. `b` is [batch, N, K], so that both
/// operands unpack along K.
template <class Format, class C>
Tile<float, 2> block_matmul_tile(const Out<C, 3>& c, const BlockTiles<Format>& a, const BlockTiles<Format>& b,
                                 const matmuls::Integer& batch, const matmuls::Integer& begin,
                                 const matmuls::Integer& end) {
  using matmuls::as_matrix;
  auto accumulator = zeros<float>({c.tile_extent(1), c.tile_extent(2)});
  for (auto k : range(begin, end)) {
    const auto load = [&](const auto& tiles, int axis) {
      return tiles.load(minimum(batch, tiles.tiles(0) - 1), c.index(axis), k);
    };
    accumulator = mma_scaled(as_matrix(Format::unpacked(load(a.values, 1))), as_matrix(load(a.scales, 1)),
                             transpose(as_matrix(Format::unpacked(load(b.values, 2)))),
                             transpose(as_matrix(load(b.scales, 2))), accumulator);
  }
  return accumulator;
}

template <class Format, class C, class Epilogue, class... Extras>
void block_matmul_program(Out<C, 3> c, In<typename Format::Stored, 3> a, In<typename Format::Scale, 3> a_scales,
                          In<typename Format::Stored, 3> b, In<typename Format::Scale, 3> b_scales, Const<int> depth,
                          Const<bool> accumulate, Extras... extras) {
  const BlockTiles<Format> as(a, a_scales, c.tile_extent(1), depth), bs(b, b_scales, c.tile_extent(2), depth);
  const auto accumulator = block_matmul_tile(c, as, bs, c.index(0), 0, as.values.tiles(2));
  c.store(expand_dims(matmuls::apply_epilogue<Epilogue>(c, c.index(0), accumulator, accumulate, extras...), 0));
}

/// Split-K, as in multiply_parts.
template <class Format>
void block_matmul_parts_program(Out<float, 3> parts, In<typename Format::Stored, 3> a,
                                In<typename Format::Scale, 3> a_scales, In<typename Format::Stored, 3> b,
                                In<typename Format::Scale, 3> b_scales, Const<int> depth, Scalar<std::int64_t> splits) {
  const BlockTiles<Format> as(a, a_scales, parts.tile_extent(1), depth), bs(b, b_scales, parts.tile_extent(2), depth);
  const matmuls::Integer iterations = as.values.tiles(2), split = parts.index(0) % splits;
  parts.store(expand_dims(block_matmul_tile(parts, as, bs, parts.index(0) / splits, split * iterations / splits,
                                            (split + 1) * iterations / splits),
                          0));
}

/// `operands` are a, its scales, b and its scales, each with K last.
template <class Format, class Epilogue, class C, class Operands, class... Extras, class... Values>
Operation<> multiply_blocks(matmuls::TypeList<Extras...>, TensorView<C> c, const Operands& operands,
                            const MatmulOptions& options, const Values&... arguments) {
  using namespace matmuls;
  // The tensor cores may get the operands as bf16, through registers.
  const Problem problem{c.extent(0), c.extent(1), c.extent(2), std::get<0>(operands).extent(2) * Format::per_byte,
                        2,           true,        false,       false};
  Tiling tiling = choose_tiling(problem, card_of(c.device(), options.launch), options);
  tiling.depth = std::max(tiling.depth, Format::block);
  const Shape tile{1, tiling.rows, tiling.columns};
  const auto launch = [=](const auto& kernel, const auto& output, const auto&... rest) {
    const auto& [a, a_scales, b, b_scales] = operands;
    return kernel(output, a, a_scales, b, b_scales, tiling.depth, rest...).with(tiling.launch);
  };
  if (tiling.splits == 1) {
    return launch(kernel_for<block_matmul_program<Format, C, Epilogue, Extras...>>("block_scaled_matmul"),
                  c.partition(tile), options.accumulate, arguments...);
  }
  const Partition<C> pieces = c.partition(c.extent(2) >= 256 ? Shape{1, 4, 256} : Shape{1, 16, 64});
  return with_temporary<float>(c.device(), {c.extent(0) * tiling.splits, c.extent(1), c.extent(2)},
                               [=, accumulate = options.accumulate](TensorView<float> parts) {
                                 return launch(
                                            kernel_for<block_matmul_parts_program<Format>>("block_scaled_matmul_parts"),
                                            parts.partition(tile), tiling.splits)
                                     .then(kernel_for<add_parts<C, float, Epilogue, Extras...>>("matmul_add_parts")(
                                         pieces, parts, tiling.splits, accumulate, arguments...));
                               });
}

struct ScaleByTensors {
  Tile<float, 2> operator()(const Tile<float, 2>& accumulator, const TilePlace&, const In<float, 1>& first,
                            const In<float, 1>& second) const {
    return accumulator * value_of(first) * value_of(second);
  }
};

}  // namespace detail

/// As `matvec`, for a block-scaled matrix and a vector of any floats. `tensor_scale`, if given, holds one float.
template <detail::WritableFloats Y, detail::Readable A, detail::Readable Scales, detail::ReadableFloats X,
          detail::Readable... Whole>
requires(sizeof...(Whole) <= 1) Operation<> block_scaled_matvec(Y&& y, const A& a, const Scales& a_scales, const X& x,
                                                                const Whole&... tensor_scale) {
  using namespace detail;
  using Format = FormatOf<A, Scales>;
  const Arguments arguments("block_scaled_matvec");
  arguments.need_rank("a", a.shape(), 2, max_rank, "[..., rows, columns]");
  const Shape numbers = Format::shape_of_numbers(a.shape());
  Format::check(arguments, "a", a.shape(), "a_scales", a_scales.shape(), numbers);
  arguments.need_shape("x", x.shape(), with_last(without_last(numbers, 2), numbers[-1]),
                       "an element for each number in a row of a");
  arguments.need_shape("y", y.shape(), without_last(numbers), "an element for each row of a");
  auto [outputs, matrices, scales, vectors] =
      with_three_axes(arguments, 2, as_row(y.view()), a.view(), a_scales.view(), as_row(x.view()));
  const auto [rows, depth, warps] = block_matvec_tile<Format>(Format::shape_of_numbers(matrices.shape()));
  return kernel_for<block_matvec_program<Format, ElementOf<Y>, ElementOf<X>, ElementOf<Whole>...>>(
             "block_scaled_matvec")(outputs.partition({1, 1, rows}), matrices, scales, vectors, depth,
                                    as_tensor_scale(arguments, tensor_scale.view())...)
      .with({.warps = warps});
}

/// c = epilogue(a @ b), as for `matmul`. `b` and its scales have K first: permute those of an [N, K] matrix.
template <detail::WritableFloats C, detail::Readable A, detail::Readable ScalesOfA, detail::Readable B,
          detail::Readable ScalesOfB, class Epilogue, class... Arguments>
Operation<> block_scaled_matmul(C&& c, const A& a, const ScalesOfA& a_scales, const B& b, const ScalesOfB& b_scales,
                                const MatmulOptions& options, Epilogue /*epilogue*/, const Arguments&... arguments) {
  using namespace detail::matmuls;
  using Format = detail::FormatOf<A, ScalesOfA>;
  static_assert(std::is_same_v<Format, detail::FormatOf<B, ScalesOfB>>,
                "tegula: wrong element type: a and b must be in one format");
  const detail::Arguments checker("block_scaled_matmul");
  check_matmul("block_scaled_matmul", c.shape(), a.shape(), b.shape(), options);
  Format::check(checker, "a", a.shape(), "a_scales", a_scales.shape(), Format::shape_of_numbers(a.shape()));
  Format::check(checker, "b", b.shape(), "b_scales", b_scales.shape(), Format::shape_of_numbers(b.shape(), -2), -2);
  if (options.tile_depth % Format::block != 0) {
    checker.refuse("tile_depth is " + std::to_string(options.tile_depth) + ", but must be a multiple of " +
                   std::to_string(Format::block) + ", the size of a block");
  }
  const std::tuple operands{as_batch(a.view()), as_batch(a_scales.view()), as_batch(b.view()).permute({0, 2, 1}),
                            as_batch(b_scales.view()).permute({0, 2, 1})};
  return detail::multiply_blocks<Format, Epilogue>(typename ExtrasOf<Epilogue>::type(), as_batch(c.view()), operands,
                                                   options, kept(arguments)...);
}

/// c = a @ b.
template <detail::WritableFloats C, detail::Readable A, detail::Readable ScalesOfA, detail::Readable B,
          detail::Readable ScalesOfB>
Operation<> block_scaled_matmul(C&& c, const A& a, const ScalesOfA& a_scales, const B& b, const ScalesOfB& b_scales,
                                const MatmulOptions& options = {}) {
  return block_scaled_matmul(c, a, a_scales, b, b_scales, options, detail::matmuls::Unchanged<float>());
}

/// c = (a @ b) * a_tensor_scale * b_tensor_scale. Each tensor scale holds one float.
template <detail::WritableFloats C, detail::Readable A, detail::Readable ScalesOfA, detail::Readable B,
          detail::Readable ScalesOfB>
Operation<> block_scaled_matmul(C&& c, const A& a, const ScalesOfA& a_scales, const B& b, const ScalesOfB& b_scales,
                                const TensorView<const float>& a_tensor_scale,
                                const TensorView<const float>& b_tensor_scale, const MatmulOptions& options = {}) {
  const detail::Arguments arguments("block_scaled_matmul");
  return block_scaled_matmul(c, a, a_scales, b, b_scales, options, detail::ScaleByTensors(),
                             detail::as_tensor_scale(arguments, a_tensor_scale),
                             detail::as_tensor_scale(arguments, b_tensor_scale));
}

}  // namespace tegula::kernels
