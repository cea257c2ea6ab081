// 8-bit floats with an f32 scale for each block of 1 x 128 or 128 x 128, as DeepSeek-V3 has them.
#pragma once

#include <tegula/kernels/detail/block_formats.hpp>
#include <tegula/kernels/gemm.hpp>

namespace tegula::kernels {
namespace detail::blockwise {

using matmuls::as_matrix;
using matmuls::Integer;

inline constexpr std::int64_t block = 128;

/// Whether [rows, blocks] scales have a row for each of a [rows, K] matrix's, and not for each 128 of them.
inline bool is_by_row(const Arguments& arguments, const std::string& name, const Shape& scales, const Shape& matrix,
                      bool is_transposed = false) {
  const auto oriented = [&](std::int64_t rows) {
    return is_transposed ? Shape{count_tiles(matrix[0], block), rows} : Shape{rows, count_tiles(matrix[1], block)};
  };
  const std::int64_t rows = matrix[is_transposed ? 1 : 0];
  if (scales == oriented(rows)) return true;
  arguments.need_shape(name, scales, oriented(count_tiles(rows, block)), "or " + to_string(oriented(rows)));
  return false;
}

/// `c` is [splits, M, N]. Each block's product is scaled as it is added, which also keeps the sum in full f32.
template <class C, class A, class B>
void multiply_program(Out<C, 3> c, In<A, 2> a, In<B, 2> b, In<float, 2> a_scales, In<float, 2> b_scales,
                      Const<bool> a_is_by_row, Const<bool> b_is_by_column, Const<bool> accumulates) {
  const std::int64_t rows = c.tile_extent(1), columns = std::min(c.tile_extent(2), block);
  const std::int64_t parts = c.tile_extent(2) / columns;
  const auto lefts = a.tiled({rows, block}, 0);
  const auto rights = b.tiled({block, columns}, 0);
  const Integer iterations = lefts.tiles(1), split = c.index(0), splits = c.extent(0);
  std::vector totals(parts, zeros<float>({rows, columns}));
  for (auto k : range(split * iterations / splits, (split + 1) * iterations / splits)) {
    const auto left = lefts.load(c.index(1), k);
    const auto of_rows = a_is_by_row ? a_scales.tiled({rows, 1}, 0).load(c.index(1), k)
                                     : a_scales.tiled({1, 1}, 0).load_at(c.offset(1) / block, k);
    for (std::int64_t part = 0; part < parts; ++part) {
      const Integer column = c.offset(2) + part * columns;
      const auto of_columns =
          b_scales.tiled({1, b_is_by_column ? columns : 1}, 0).load_at(k, b_is_by_column ? column : column / block);
      totals[part] += mma(left, rights.load_at(k * block, column)) * (of_rows * of_columns);
    }
  }
  const auto total = parts == 1 ? totals[0] : concatenate(totals[0], totals[1], 1);
  c.store(matmuls::with_held(c, total, accumulates));
}

template <class Q, class X>
void quantize_program(Out<Q, 2> values, Out<float, 2> scales, In<X, 2> x) {
  const auto numbers = cast<float>(x.load_like(values, 0));
  auto most = tegula::max(abs(numbers), 1, keepdims);
  if (scales.tile_extent(0) == 1) most = tegula::max(most, 0, keepdims);
  assert_that(most != INFINITY, "quantize_blockwise: a number is infinite, or too large for f32");
  const auto scale = maximum(most / largest_number<Q>, std::numeric_limits<float>::min());
  scales.store(scale);
  values.store(cast<Q>(numbers * (1 / scale)));
}

template <class T>
concept Fp8 = std::is_same_v<T, e4m3> || std::is_same_v<T, e5m2>;

}  // namespace detail::blockwise

/// Quantises an [M, K] matrix. `scales` is [M, K / 128] or [M / 128, K / 128], rounded up, and gets each block's
/// greatest magnitude over the type's. A NaN makes its block's scale NaN, and an infinity fails the operation.
template <detail::WritableFloats Values, detail::ReadableFloats X>
Operation<> quantize_blockwise(Values&& values, TensorView<float> scales, const X& x) {
  using namespace detail;
  using blockwise::block;
  static_assert(blockwise::Fp8<ElementOf<Values>>, "tegula: quantize_blockwise writes e4m3 or e5m2");
  const Arguments arguments("quantize_blockwise");
  arguments.need_rank("x", x.shape(), 2, 2, "[M, K]");
  arguments.need_shape("values", values.shape(), x.shape(), "as x is");
  const bool is_by_row = blockwise::is_by_row(arguments, "scales", scales.shape(), x.shape());
  const std::int64_t rows = is_by_row ? 16 : block;
  return kernel_for<blockwise::quantize_program<ElementOf<Values>, ElementOf<X>>>("quantize_blockwise")(
      values.view().partition({rows, block}), scales.partition({is_by_row ? rows : 1, 1}), x);
}

/// c = a @ b, for [M, K] and [K, N] of 8-bit floats, each times its blocks' scales. `a_scales` is as
/// `quantize_blockwise` writes it. So is `b_scales`, for b's transpose: permute both. `tile_depth` is always 128.
template <detail::WritableFloats C, detail::ReadableFloats A, detail::ReadableFloats B>
Operation<> blockwise_matmul(C&& c, const A& a, const B& b, const TensorView<const float>& a_scales,
                             const TensorView<const float>& b_scales, const MatmulOptions& options = {}) {
  using namespace detail;
  using blockwise::block;
  static_assert(blockwise::Fp8<ElementOf<A>> && blockwise::Fp8<ElementOf<B>>,
                "tegula: blockwise_matmul takes e4m3 or e5m2");
  const Arguments arguments("blockwise_matmul");
  for (const Shape& shape : {c.shape(), a.shape(), b.shape()}) arguments.need_rank("a tensor", shape, 2, 2, "a matrix");
  matmuls::check_matmul("blockwise_matmul", c.shape(), a.shape(), b.shape(), options);
  const bool a_is_by_row = blockwise::is_by_row(arguments, "a_scales", a_scales.shape(), a.shape());
  const bool b_is_by_column = blockwise::is_by_row(arguments, "b_scales", b_scales.shape(), b.shape(), true);
  MatmulOptions fixed = options;
  fixed.tile_depth = block;
  // A tile must not straddle blocks.
  if (fixed.tile_rows == 0) fixed.tile_rows = c.extent(0) <= 64 ? 64 : block;
  // Two blocks side by side read less, but need enough work to even out the waves.
  const matmuls::Card card = matmuls::card_of(c.device(), options.launch);
  const bool is_wide = card.has_wgmma && !card.is_tile_ir &&
                       c.extent(0) / block * (c.extent(1) / (2 * block)) >= 3 * card.multiprocessors;
  if (fixed.tile_columns == 0) fixed.tile_columns = is_wide ? 2 * block : block;
  if (block % fixed.tile_rows != 0 || 2 * block % fixed.tile_columns != 0 || options.tile_depth % block != 0)
    arguments.refuse("a tile's rows must divide 128, its columns 256, and its depth be 128");
  const auto result = as_batch_of_one(c.view());
  const auto summing = options.fast_accumulation ? matmuls::Summing::fast : matmuls::Summing::usual;
  const matmuls::Tiling tiling = matmuls::choose_tiling(
      matmuls::problem_of(card, result.shape(), as_batch_of_one(a.view()), as_batch_of_one(b.view()), summing), card,
      fixed);
  return matmuls::split_along_depth(
      result, tiling, options.accumulate,
      [=, left = a.view(), right = b.view()]<class To>(const Partition<To>& pieces, bool accumulates) {
        return kernel_for<blockwise::multiply_program<To, ElementOf<A>, ElementOf<B>>>("blockwise_matmul")(
            pieces, left, right, a_scales, b_scales, a_is_by_row, b_is_by_column, accumulates);
      });
}

}  // namespace tegula::kernels
