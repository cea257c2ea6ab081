// Matrix multiplication. To transpose an operand, pass a permuted view. The accumulator is tg::Accumulator of the
// operands' type, and is cast to the output's type.
#pragma once

#include <bit>
#include <tegula/kernels/detail/matmul_programs.hpp>
#include <tegula/kernels/detail/matmul_tiles.hpp>
#include <tegula/kernels/detail/temporaries.hpp>

namespace tegula::kernels {
namespace detail::matmuls {

inline void check_matmul(const std::string& name, const Shape& c, const Shape& a, const Shape& b,
                         const MatmulOptions& options, const Shape* ends = nullptr) {
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    throw Error(name + ": " + rule + ", but c is " + to_string(c) + ", a " + to_string(a) + " and b " + to_string(b) +
                (ends != nullptr ? ", with ends of " + to_string(*ends) : ""));
  };
  if (ends != nullptr) {
    require(c.rank() == 2 && a.rank() == 2 && b.rank() == 3, "c and a must be matrices, and b a batch of them");
    require(b[0] >= 1 && b[0] <= 1 << 20 && *ends == Shape{b[0]},
            "b must have from 1 to 2^20 matrices, and ends one element for each");
  } else {
    for (const Shape& shape : {c, a, b})
      require(shape.rank() == 2 || shape.rank() == 3, "each tensor must be a matrix or a batch of them");
    const auto batch = [](const Shape& shape) { return shape.rank() == 3 ? shape[0] : 1; };
    for (const Shape& shape : {a, b})
      require(batch(shape) == batch(c) || batch(shape) == 1, "each operand's batch must be c's, or 1");
  }
  require(a[-1] == b[-2], "a must have as many columns as b has rows");
  require(c[-2] == a[-2] && c[-1] == b[-1], "c must have a's rows and b's columns");
  const auto [least, most] = std::minmax({options.tile_rows, options.tile_columns, options.tile_depth});
  if (least < 0 || most > 1 << 12)
    throw Error(name + ": a tile's extents must be from 1 to 4096, or 0 to have them chosen");
  if (options.splits < 0 || options.splits > (ends != nullptr ? 1 : max_splits)) {
    throw Error(name + ": splits is " + std::to_string(options.splits) + ", but must be from 0 to " +
                std::to_string(ends != nullptr ? 1 : max_splits));
  }
}

template <class T>
inline constexpr bool is_fp8 = sizeof(T) == 1 && !std::is_arithmetic_v<T>;

template <class T>
TensorView<T> as_batch(TensorView<T> matrices) {
  return matrices.rank() == 3 ? matrices : as_batch_of_one(matrices);
}

template <class A, class B>
Problem problem_of(const Shape& c, const TensorView<const A>& a, const TensorView<const B>& b,
                   const MatmulOptions& options) {
  const auto is_pipelined = [](const Shape& strides, int depth_axis) {
    const int unit_axis = strides[depth_axis] == 1 || sizeof(A) != 2 ? depth_axis : 3 - depth_axis;
    return strides[unit_axis] == 1 && strides[3 - unit_axis] * sizeof(A) % 16 == 0;
  };
  const bool on_tensor_cores = sizeof(A) == 1 || (sizeof(A) <= 4 && !std::is_arithmetic_v<A>);
  return {c[0],
          c[1],
          c[2],
          a.extent(2),
          sizeof(A),
          on_tensor_cores,
          is_pipelined(a.strides(), 2) && is_pipelined(b.strides(), 1),
          b.strides()[1] != 1,
          is_fp8<A> && !options.fast_accumulation};
}

template <class Epilogue, class C, class A, class B, class... Extras, class... Arguments>
Operation<> multiply(TypeList<Extras...>, TensorView<C> c, const TensorView<const A>& a, const TensorView<const B>& b,
                     const MatmulOptions& options, const Arguments&... arguments) {
  using Acc = Accumulator<A>;
  static const std::array whole_kernels{Kernel{"matmul", &multiply_tiles<C, A, B, false, Epilogue, Extras...>},
                                        Kernel{"matmul", &multiply_tiles<C, A, B, is_fp8<A>, Epilogue, Extras...>}};
  static const std::array parts_kernels{Kernel{"matmul_parts", &multiply_parts<A, B, false>},
                                        Kernel{"matmul_parts", &multiply_parts<A, B, is_fp8<A>>}};
  const std::size_t form = options.fast_accumulation ? 1 : 0;
  static const Kernel adding_kernel{"matmul_add_parts", &add_parts<C, Acc, Epilogue, Extras...>};
  const Tiling tiling =
      choose_tiling(problem_of(c.shape(), a, b, options), card_of(c.device(), options.launch), options);
  const Shape tile{1, tiling.rows, tiling.columns};
  if (tiling.splits == 1)
    return whole_kernels[form](c.partition(tile), a, b, tiling.depth, options.accumulate, arguments...)
        .with(tiling.launch);

  const Partition<C> pieces = c.partition(c.extent(2) >= 256 ? Shape{1, 4, 256} : Shape{1, 16, 64});
  return ops::empty<Acc>(c.device(), {c.extent(0) * tiling.splits, c.extent(1), c.extent(2)})
      .then([=, accumulate = options.accumulate](Tensor<Acc> parts) {
        return parts_kernels[form](parts.partition(tile), a, b, tiling.depth, tiling.splits)
            .with(tiling.launch)
            .then(adding_kernel(pieces, parts, tiling.splits, accumulate, arguments...));
      });
}

template <class Epilogue, class C, class A, class B, class... Extras, class... Arguments>
[[gnu::noinline]]  // or g++ 12 warns that an empty optional is read
Launch
grouped_launch(TypeList<Extras...>, TensorView<C> c, const TensorView<const A>& a, const TensorView<const B>& b,
               const TensorView<const std::int32_t>& ends, MatmulOptions options, const Arguments&... arguments) {
  static const std::array kernels{Kernel{"grouped_matmul", &multiply_groups<C, A, B, false, Epilogue, Extras...>},
                                  Kernel{"grouped_matmul", &multiply_groups<C, A, B, is_fp8<A>, Epilogue, Extras...>}};
  const auto& kernel = kernels[options.fast_accumulation ? 1 : 0];
  const Shape groups = ends.shape();
  check_matmul("grouped_matmul", c.shape(), a.shape(), b.shape(), options, &groups);
  const Card card = card_of(c.device(), options.launch);
  // A whole tile is multiplied for each of its groups, and its result stays in registers beside the accumulator.
  if (options.tile_rows == 0) options.tile_rows = c.extent(0) <= 128 * groups[0] ? 64 : 128;
  const bool may_be_wide = card.has_wgmma && !card.is_tile_ir;
  if (options.tile_columns == 0 &&
      (!may_be_wide || sizeof(C) > 2 || (is_fp8<A> && !options.fast_accumulation) || options.accumulate))
    options.tile_columns = may_be_wide ? 128 : 64;
  options.splits = 1;
  const Tiling tiling = choose_tiling(problem_of(as_batch(c).shape(), as_batch(a), b, options), card, options);
  return kernel(as_batch(c).partition({1, tiling.rows, tiling.columns}), as_batch(a), b, ends, tiling.depth,
                std::bit_width(static_cast<std::uint64_t>(groups[0] - 1)), options.accumulate, arguments...)
      .with(options.launch.value_or(LaunchOptions()));
}

/// Runs `multiply(pieces, accumulates)`, whose programs each take the share of K that their first index gives. `c` is
/// [1, M, N]. With several splits, the pieces are of a temporary, which is then summed.
template <class C, class Multiply>
Operation<> split_along_depth(TensorView<C> c, const Tiling& tiling, bool accumulates, Multiply multiply) {
  const Shape tile{1, tiling.rows, tiling.columns};
  if (tiling.splits == 1) return multiply(c.partition(tile), accumulates).with(tiling.launch);
  static const Kernel adding_kernel{"matmul_add_parts", &add_parts<C, float, Unchanged<float>>};
  const Partition<C> pieces = c.partition({1, 4, 256});
  return with_temporary<float>(c.device(), {tiling.splits, c.extent(1), c.extent(2)}, [=](TensorView<float> parts) {
    return multiply(parts.partition(tile), false)
        .with(tiling.launch)
        .then(adding_kernel(pieces, parts, tiling.splits, accumulates));
  });
}

template <class Acc>
struct Scale {
  Tile<float, 2> operator()(const Tile<Acc, 2>& accumulator, const TilePlace& place, const In<float, 1>& a_scales,
                            const In<float, 1>& b_scales) const {
    return cast<float>(accumulator) * place.per_row(a_scales) * place.per_column(b_scales);
  }
};

inline TensorView<const float> one_scale_each(const TensorView<const float>& scales, std::int64_t count,
                                              const char* name) {
  if (scales.size() == 1) return scales.as_strided({count}, {0});
  if (scales.shape() == Shape{count}) return scales;
  throw Error("scaled_matmul: " + std::string(name) + " must be [1] or " + to_string(Shape{count}) + ", but is " +
              to_string(scales.shape()));
}

template <class Operand>
using AccumulatorOf = Accumulator<typename Operand::value_type>;

}  // namespace detail::matmuls

/// c = epilogue(a @ b), with `epilogue(Tile<Acc, 2> accumulator, TilePlace place, extras...)` applied to each tile.
/// `arguments` are for its extra parameters: In, Scalar and Const.
template <detail::Writable Output, detail::Readable A, detail::Readable B, class Epilogue, class... Arguments>
Operation<> matmul(Output&& c, const A& a, const B& b, const MatmulOptions& options, Epilogue /*epilogue*/,
                   const Arguments&... arguments) {
  using namespace detail::matmuls;
  check_matmul("matmul", c.shape(), a.shape(), b.shape(), options);
  return multiply<Epilogue>(typename ExtrasOf<Epilogue>::type(), as_batch(c.view()), as_batch(a.view()),
                            as_batch(b.view()), options, kept(arguments)...);
}

/// c = a @ b, for [M, K] and [K, N]. Any of the three may have a leading batch axis. An operand with none, or with a
/// batch of 1, is broadcast over c's batch.
template <detail::Writable Output, detail::Readable A, detail::Readable B>
Operation<> matmul(Output&& c, const A& a, const B& b, const MatmulOptions& options = {}) {
  return matmul(c, a, b, options, detail::matmuls::Unchanged<detail::matmuls::AccumulatorOf<A>>());
}

/// c = (a @ b) * a_scales * b_scales, as for 8-bit operands. `a_scales` has a scale for each row of a, and `b_scales`
/// one for each column of b. Either may instead hold a single scale.
template <detail::Writable Output, detail::Readable A, detail::Readable B>
Operation<> scaled_matmul(Output&& c, const A& a, const B& b, const TensorView<const float>& a_scales,
                          const TensorView<const float>& b_scales, const MatmulOptions& options = {}) {
  using namespace detail::matmuls;
  check_matmul("scaled_matmul", c.shape(), a.shape(), b.shape(), options);
  return matmul(c, a, b, options, Scale<AccumulatorOf<A>>(), one_scale_each(a_scales, c.extent(-2), "a_scales"),
                one_scale_each(b_scales, c.extent(-1), "b_scales"));
}

/// With an epilogue, as for matmul. The place's batch is the group.
template <detail::Writable Output, detail::Readable A, detail::Readable B, class Epilogue, class... Arguments>
Operation<> grouped_matmul(Output&& c, const A& a, const B& b, const TensorView<const std::int32_t>& ends,
                           const MatmulOptions& options, Epilogue /*epilogue*/, const Arguments&... arguments) {
  using namespace detail::matmuls;
  return grouped_launch<Epilogue>(typename ExtrasOf<Epilogue>::type(), c.view(), a.view(), b.view(), ends, options,
                                  arguments...);
}

/// For a mixture of experts: rows ends[g - 1] up to ends[g] of a are multiplied by b[g], with the first group starting
/// at 0. `ends` stays on the device. Rows past the last group get zeros. Ends that fall, or lie outside
/// the rows, fail the operation.
template <detail::Writable Output, detail::Readable A, detail::Readable B>
Operation<> grouped_matmul(Output&& c, const A& a, const B& b, const TensorView<const std::int32_t>& ends,
                           const MatmulOptions& options = {}) {
  return grouped_matmul(c, a, b, ends, options, detail::matmuls::Unchanged<detail::matmuls::AccumulatorOf<A>>());
}

}  // namespace tegula::kernels
