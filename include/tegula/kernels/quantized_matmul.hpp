// Matmuls of 16-bit activations by weights of 4 or 8 bits, which are widened on their way to the tensor cores.
#pragma once

#include <numeric>
#include <tegula/kernels/detail/block_formats.hpp>
#include <tegula/kernels/gemm.hpp>

namespace tegula::kernels {

struct QuantizedMatmulOptions {
  /// For integers of 4 bits, and unsigned ones of 8: what is subtracted from them, with the shape of the scales. By
  /// default it is 8 or 128. For 4 bits, one above 16 fails the operation.
  std::optional<TensorView<const std::uint8_t>> zeros{};
  /// One float, which multiplies the result.
  std::optional<TensorView<const float>> tensor_scale{};
  MatmulOptions matmul{};
};

namespace detail::quantized {

using matmuls::as_matrix;
using matmuls::Integer;

template <class Scale>
inline constexpr bool is_fp4_scale = std::is_same_v<Scale, e4m3> || std::is_same_v<Scale, e8m0>;

/// A thread of a tensor core takes two numbers in every eight along K. A sum may go in any order, and in this one each
/// thread's 4-bit weights are 16 bytes in a row, with each pair 16 bits apart.
inline constexpr std::int64_t reordered_depth = 128;
template <class T>
Tile<T, 2> reordered(const Tile<T, 2>& x) {
  const auto digits = reshape(x, {x.extent(0), x.extent(1) / reordered_depth, 4, 4, 2, 4});
  return reshape(permute(digits, {0, 1, 3, 5, 2, 4}), x.shape());
}

/// Which operands a program reorders. If it is only the weights, a launch before it has reordered the activations.
enum class Reordering : std::uint8_t { none, weights, both };

template <class T>
void reorder_program(Out<T, 2> y, In<T, 2> x) {
  y.store(reordered(x.tiled(y.tile_shape(), 0).load(y.index(0), y.index(1))));
}

/// The accumulator of one tile of a @ weights', over its share of K. `group` is how many numbers of a row share a
/// scale, or 0 if they all do.
template <class T, class Stored, class Scale>
Tile<float, 2> accumulate(const TileShape<3>& tile, const Integer& row, const Integer& column, const Integer& split,
                          const Integer& splits, const In<T, 2>& a, const In<Stored, 2>& weights,
                          const In<Scale, 2>& scales, const In<std::uint8_t, 2>& zeros, std::int64_t depth,
                          std::int64_t group, bool is_packed, Reordering reordering, bool has_zeros) {
  const std::int64_t columns = tile[2], groups = group == 0 ? 1 : std::max<std::int64_t>(depth / group, 1);
  const auto lefts = a.tiled({tile[1], depth}, 0);
  const auto per_group = [&](const auto& tensor, const Integer& k) {
    const Integer first = group == 0 ? Integer(0) : group <= depth ? k * groups : k / (group / depth);
    return expand_dims(tensor.tiled({columns, groups}, 0).load_at(column * columns, first), 2);
  };
  auto greatest_zero = tegula::zeros<std::uint8_t>({columns, groups, 1});
  // Each is exact in T.
  const auto numbers_at = [&](const Integer& k) -> Tile<T, 3> {
    const TileShape<3> grouped{columns, groups, depth / groups};
    const auto stored = weights.tiled({columns, is_packed ? depth / 2 : depth}, 0).load(column, k);
    if constexpr (is_fp4_scale<Scale>) {
      return reshape(cast<T>(unpack<e2m1>(stored)), grouped);
    } else if constexpr (std::is_same_v<Stored, std::uint8_t>) {
      const auto codes = is_packed ? reshape(stack(stored & 15, stored >> 4, 2), grouped) : reshape(stored, grouped);
      if (!has_zeros) return cast<T>(codes) - (is_packed ? 8 : 128);
      const auto zero = per_group(zeros, k);
      if (!is_packed) return cast<T>(codes) - cast<T>(zero);
      // With this bias a code is the fraction of a T, and needs no conversion.
      constexpr int bias = std::is_same_v<T, f16> ? 1024 : 128;
      greatest_zero = maximum(greatest_zero, zero);
      return cast<T>(cast<int>(codes) + bias) - cast<T>(cast<int>(zero) + bias);
    } else {
      return reshape(cast<T>(stored), grouped);
    }
  };
  const auto scaled = [&](const Tile<T, 3>& numbers, const Tile<Scale, 3>& scale) {
    if constexpr (is_fp4_scale<Scale>) return numbers * abs(cast<T>(scale));
    if constexpr (std::is_same_v<Scale, T>) return numbers * scale;
    return cast<T>(cast<float>(numbers) * cast<float>(scale));
  };
  const Integer iterations = lefts.tiles(1);
  auto total = tegula::zeros<float>({tile[1], columns});
  for (auto k : range(split * iterations / splits, (split + 1) * iterations / splits)) {
    const auto numbers = numbers_at(k);
    const auto right = reshape(group == 0 ? numbers : scaled(numbers, per_group(scales, k)), {columns, depth});
    const auto left = lefts.load(row, k);
    total = mma(reordering == Reordering::both ? reordered(left) : left,
                tegula::transpose(reordering != Reordering::none ? reordered(right) : right), total);
  }
  if (is_packed && has_zeros) assert_that(greatest_zero <= 16, "quantized_matmul: a zero of 4-bit weights is above 16");
  if (group != 0) return total;
  return total *
         reshape(is_fp4_scale<Scale> ? abs(cast<float>(per_group(scales, 0))) : cast<float>(per_group(scales, 0)),
                 {1, columns});
}

/// `c` is [splits, M, N]. With several splits it is a temporary, which `add_parts` sums.
template <class C, class T, class Stored, class Scale>
void multiply_program(Out<C, 3> c, In<T, 2> a, In<Stored, 2> weights, In<Scale, 2> scales, In<std::uint8_t, 2> zeros,
                      In<float, 1> tensor_scale, Const<std::int64_t> depth, Const<std::int64_t> group,
                      Const<bool> is_packed, Const<Reordering> reordering, Const<bool> has_zeros,
                      Const<bool> has_tensor_scale, Const<bool> accumulates) {
  auto total = accumulate(c.tile_shape(), c.index(1), c.index(2), c.index(0), c.extent(0), a, weights, scales, zeros,
                          depth, group, is_packed, reordering, has_zeros);
  if (has_tensor_scale) total *= value_of(tensor_scale);
  c.store(matmuls::with_held(c, total, accumulates));
}

/// The weights are the MMA's left operand, from registers, so the activations' rows may be as few as 8. With few rows
/// the time goes to reading the weights, which takes several programs on each multiprocessor.
inline matmuls::Tiling choose_tiling(const matmuls::Problem& problem, const matmuls::Card& card, std::int64_t group,
                                     const MatmulOptions& options) {
  matmuls::Tiling tiling = matmuls::choose_cpu_tiling(problem, card.multiprocessors, options);
  if (!card.is_cpu) {
    const bool is_fast = card.has_wgmma && !card.is_tile_ir;
    tiling.rows = options.tile_rows > 0
                      ? options.tile_rows
                      : static_cast<int>(tile_covering(std::max<std::int64_t>(problem.rows, 8), is_fast ? 256 : 128));
    // A bulk copy takes rows of 16 bytes or more, as of MXFP4's scales.
    const bool is_deep = is_fast && tiling.rows <= 16 && group == 32 && options.tile_columns <= 64;
    tiling.columns = options.tile_columns > 0                    ? options.tile_columns
                     : (is_fast && !is_deep) || tiling.rows > 64 ? 128
                                                                 : 64;
    const int depth = is_deep ? 512 : tiling.rows <= 16 ? 256 : is_fast || tiling.rows <= 64 ? 128 : 64;
    tiling.depth = options.tile_depth > 0 ? options.tile_depth : depth;
    const std::int64_t programs = count_tiles(problem.rows, tiling.rows) * count_tiles(problem.columns, tiling.columns);
    const std::int64_t wanted =
        (tiling.rows > 64 ? 1 : 256 / tiling.columns) * card.multiprocessors / std::max<std::int64_t>(programs, 1);
    const std::int64_t splits = std::clamp<std::int64_t>(std::min(wanted, problem.depth / 1024), 1, 16);
    tiling.splits = options.splits > 0 ? options.splits : static_cast<int>(splits);
  }
  if (group > 0 && tiling.depth % group != 0)
    tiling.depth = static_cast<int>(std::gcd<std::int64_t>(tiling.depth, group));
  return tiling;
}

}  // namespace detail::quantized

/// c = a @ w', where `a` is [M, K] of f16 or bf16, and w is [N, K] of `(weights - zeros) * scales`, rounded to a's
/// type. `scales` is [N, groups], and each row's K numbers are split equally among its groups.
///
/// If `weights` is [N, K / 2] of uint8_t, each byte has two numbers, the first in its low half. They are e2m1 if the
/// scales are e4m3 or e8m0, and else integers. Otherwise `weights` is [N, K] of int8_t, uint8_t, e4m3 or e5m2.
template <detail::WritableFloats C, detail::ReadableFloats A, detail::Readable Weights, detail::ReadableFloats Scales>
Operation<> quantized_matmul(C&& c, const A& a, const Weights& weights, const Scales& scales,
                             const QuantizedMatmulOptions& options = {}) {
  using namespace detail;
  using T = ElementOf<A>;
  using Stored = ElementOf<Weights>;
  using Scale = ElementOf<Scales>;
  constexpr bool is_fp4 = quantized::is_fp4_scale<Scale>, is_unsigned = std::is_same_v<Stored, std::uint8_t>;
  static_assert(sizeof(T) == 2, "tegula: quantized_matmul takes activations of f16 or bf16");
  static_assert(is_unsigned || (!is_fp4 && (std::is_same_v<Stored, std::int8_t> || std::is_same_v<Stored, e4m3> ||
                                            std::is_same_v<Stored, e5m2>)),
                "tegula: quantized weights are uint8_t, or with scales of 16 bits or more, int8_t, e4m3 or e5m2");
  static_assert(!std::is_same_v<Scale, e8m0> || std::is_same_v<T, bf16>,
                "tegula: MXFP4 weights need bf16 activations, since f16 lacks the range of their scales");
  const Arguments arguments("quantized_matmul");
  arguments.need_rank("a", a.shape(), 2, 2, "[M, K]");
  arguments.need_rank("weights", weights.shape(), 2, 2, "[N, K], or [N, K / 2] for 4 bits");
  arguments.need_rank("scales", scales.shape(), 2, 2, "[N, groups]");
  const std::int64_t depth = a.extent(1), columns = weights.extent(0), groups = scales.extent(1);
  const bool is_packed = is_unsigned && 2 * weights.extent(1) == depth;
  if (!is_packed && (is_fp4 || weights.extent(1) != depth)) {
    arguments.refuse(Arguments::describe("weights", weights.shape()) + ", but each row must hold " +
                     std::to_string(depth) + " numbers, as a's do");
  }
  matmuls::check_matmul("quantized_matmul", c.shape(), a.shape(), {depth, columns}, options.matmul);
  arguments.need_rank("c", c.shape(), 2, 2, "[M, N]");
  arguments.need_shape("scales", scales.shape(), {columns, groups}, "a row for each row of weights");
  if (groups != 1 && (groups == 0 || depth == 0 || depth % (16 * groups) != 0)) {
    arguments.refuse("a row has " + std::to_string(depth) + " numbers and " + std::to_string(groups) +
                     " scales, but needs one scale, or one for each group of a multiple of 16 numbers");
  }
  if (options.zeros && (is_fp4 || !is_unsigned)) arguments.refuse("only unsigned integer weights have zeros");
  if (options.zeros) arguments.need_shape("zeros", options.zeros->shape(), scales.shape(), "as scales is");
  if (options.matmul.tile_depth % 16 != 0) arguments.refuse("tile_depth must be a multiple of 16");

  const std::int64_t group = groups == 1 ? 0 : depth / groups;
  const matmuls::Card card = matmuls::card_of(a.device(), options.matmul.launch);
  const matmuls::Tiling tiling =
      quantized::choose_tiling({1, a.extent(0), columns, depth, 2, true, false, false}, card, group, options.matmul);
  std::optional<TensorView<const float>> tensor_scale;
  if (options.tensor_scale) tensor_scale.emplace(as_tensor_scale(arguments, *options.tensor_scale));
  // Reordering `a` takes a pass over it, which must be small beside the matmul. Each program can do it for a few rows.
  using quantized::Reordering;
  const bool is_reordered = is_packed && !is_compiled_cpu(a.device()) && a.size() > 0 &&
                            tiling.depth % quantized::reordered_depth == 0 && (a.extent(0) <= 64 || columns >= 8192);
  const Reordering reordering = !is_reordered                                            ? Reordering::none
                                : tiling.rows <= 8 && card.has_wgmma && !card.is_tile_ir ? Reordering::both
                                                                                         : Reordering::weights;
  const auto multiply = [=, result = as_batch_of_one(c.view()), right = weights.view(), factors = scales.view(),
                         zeros = options.zeros, adds = options.matmul.accumulate](TensorView<const T> left) {
    return matmuls::split_along_depth(
        result, tiling, adds, [=]<class To>(const Partition<To>& pieces, bool accumulates) {
          return kernel_for<quantized::multiply_program<To, T, Stored, Scale>>("quantized_matmul")(
              pieces, left, right, factors, or_absent(zeros, left, 2), or_absent(tensor_scale, left, 1),
              std::max(tiling.depth, 16), group, is_packed, reordering, zeros.has_value(), tensor_scale.has_value(),
              accumulates);
        });
  };
  if (reordering != Reordering::weights) return multiply(a.view());
  const Shape padded{a.extent(0), count_tiles(depth, quantized::reordered_depth) * quantized::reordered_depth};
  return with_temporary<T>(a.device(), padded, [=, given = a.view()](TensorView<T> left) {
    return kernel_for<quantized::reorder_program<T>>("quantized_reorder")(left.partition({1, 1024}), given)
        .then(multiply(left));
  });
}

}  // namespace tegula::kernels
