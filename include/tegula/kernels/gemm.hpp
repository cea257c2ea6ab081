// Matrix multiplication. To transpose an operand, pass a permuted view. The accumulator is tg::Accumulator of the
// operands' type, and is cast to the output's type.
#pragma once

#include <bit>
#include <tegula/kernels/detail/matmul_programs.hpp>
#include <tegula/kernels/detail/matmul_tiles.hpp>
#include <tegula/kernels/detail/temporaries.hpp>
#include <tegula/kernels/matvec.hpp>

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

template <class A>
inline constexpr Summing quickest = is_fp8<A> ? Summing::fast : Summing::usual;

template <class C, class A>
inline constexpr bool wraps = is_integer<A> && sizeof(A) >= 4 && std::is_same_v<A, C>;

/// Other integers are summed in 64 bits where i32 could overflow.
template <class C, class A>
inline constexpr Summing widest = is_integer<A> && !wraps<C, A> ? Summing::wide : Summing::usual;

template <class C, class A, class B>
Summing summing_of(std::int64_t depth, const MatmulOptions& options) {
  if constexpr (widest<C, A> == Summing::wide) {
    const auto magnitude = []<class T>(T) {
      return std::max(static_cast<double>(highest<T>), -static_cast<double>(lowest<T>));
    };
    if (static_cast<double>(depth) * magnitude(A()) * magnitude(B()) > highest<int>) return Summing::wide;
  }
  return options.fast_accumulation ? quickest<A> : Summing::usual;
}

template <class T>
TensorView<T> as_batch(TensorView<T> matrices) {
  return matrices.rank() == 3 ? matrices : as_batch_of_one(matrices);
}

template <class T>
inline constexpr bool is_for_tensor_cores = sizeof(T) == 1 || (sizeof(T) <= 4 && !std::is_arithmetic_v<T>);

/// The axis of a batch of matrices that is contiguous, with rows a multiple of 16 bytes apart; or 0.
template <class T>
int aligned_axis(const TensorView<const T>& x) {
  for (const int axis : {2, 1}) {
    if (x.strides()[axis] == 1 && (x.strides()[3 - axis] * sizeof(T) % 16 == 0 || x.extent(3 - axis) == 1)) return axis;
  }
  return 0;
}

/// Whether a warpgroup can take `x` from registers, which transposes it, and the other operand from shared memory.
template <class T, class Other>
bool passes_through_registers(const Card& card, const TensorView<const T>& x, const TensorView<const Other>& other,
                              int depth_axis) {
  // Both are aligned along the same axis, which is K only for the other. Past 2048 reads, a transposed copy pays.
  return card.has_wgmma && !card.is_tile_ir && std::is_same_v<T, tf32> && aligned_axis(x) == 3 - depth_axis &&
         aligned_axis(other) == 3 - depth_axis && other.extent(depth_axis) > 64 && other.extent(depth_axis) < 2048;
}

/// If an operand is read often enough, or is small enough, for an aligned copy to pay: that copy's contiguous axis.
/// Otherwise 0. Tensor cores transpose only 16-bit operands as they read them.
template <class T, class Other>
int axis_to_align(const Card& card, const TensorView<const T>& x, const TensorView<const Other>& other,
                  int depth_axis) {
  const bool needs_depth = is_for_tensor_cores<T> && sizeof(T) != 2;
  const int own = aligned_axis(x);
  if (card.is_cpu || x.size() == 0 || own == depth_axis || (own != 0 && !needs_depth)) return 0;
  const std::int64_t reads = other.extent(depth_axis);
  const std::int64_t least_reads = own == 0 && is_for_tensor_cores<T> ? 65 : 256;
  if (reads < least_reads || x.size() * reads < 1 << 24 || passes_through_registers(card, x, other, depth_axis))
    return 0;
  return needs_depth || x.strides()[3 - depth_axis] != 1 ? depth_axis : 3 - depth_axis;
}

template <class A, class B>
Problem problem_of(const Card& card, const Shape& c, const TensorView<const A>& a, const TensorView<const B>& b,
                   Summing summing) {
  const auto is_pipelined = [](int axis, int depth_axis) {
    return axis == depth_axis || (axis != 0 && sizeof(A) == 2);
  };
  return {c[0],
          c[1],
          c[2],
          a.extent(2),
          static_cast<int>(summing == Summing::wide ? 8 : sizeof(A)),
          is_for_tensor_cores<A> && summing != Summing::wide,
          (is_pipelined(aligned_axis(a), 2) && is_pipelined(aligned_axis(b), 1)) ||
              passes_through_registers(card, a, b, 2) || passes_through_registers(card, b, a, 1),
          b.strides()[1] != 1,
          is_fp8<A> && summing != Summing::fast};
}

/// Runs `whole(pieces)` on `c`. With several splits it runs `part(pieces)` on a temporary, and then sums that. Each
/// program must then take the share of K that its first index gives.
template <class Acc, class Epilogue, class C, class... Extras, class Whole, class Part, class... Arguments>
Operation<> split_along_depth(TypeList<Extras...>, TensorView<C> c, const Tiling& tiling, bool accumulates, Whole whole,
                              Part part, const Arguments&... arguments) {
  const Shape tile{1, tiling.rows, tiling.columns};
  if (tiling.splits == 1) return whole(c.partition(tile)).with(tiling.launch);
  const std::int64_t each = std::clamp<std::int64_t>(4096 / tile_covering(tiling.splits, max_splits), 64, 1024);
  const std::int64_t columns = tile_covering(c.extent(2), each);
  const Partition<C> pieces = c.partition({1, each / columns, columns});
  const Shape shape{c.extent(0) * tiling.splits, c.extent(1), c.extent(2)};
  return with_temporary<Acc>(c.device(), shape, [=](TensorView<Acc> parts) {
    const auto& add = kernel_for<add_parts<C, Acc, Epilogue, Extras...>>("matmul_add_parts");
    return part(parts.partition(tile))
        .with(tiling.launch)
        .then(add(pieces, parts, tiling.splits, accumulates, arguments...));
  });
}

/// The same with no epilogue, for a `multiply(pieces, accumulates)` that takes pieces of either type.
template <class C, class Multiply>
Operation<> split_along_depth(TensorView<C> c, const Tiling& tiling, bool accumulates, Multiply multiply) {
  return split_along_depth<float, Unchanged<float>>(
      TypeList<>(), c, tiling, accumulates, [&](const Partition<C>& pieces) { return multiply(pieces, accumulates); },
      [multiply](const Partition<float>& pieces) { return multiply(pieces, false); });
}

/// The operation that `use` makes from a copy of a batch, whose rows are aligned and lie along `unit_axis`.
template <class T>
Operation<> with_aligned_copy(const TensorView<const T>& x, int unit_axis, UseOf<const T> use) {
  const Shape order{0, 3 - unit_axis, unit_axis};
  const std::int64_t length = x.extent(unit_axis), line = 128 / sizeof(T);
  const Shape padded{x.extent(0), x.extent(3 - unit_axis), count_tiles(length, line) * line};
  return with_temporary<T>(x.device(), padded, [=](TensorView<T> room) {
    auto copy = room.slice(2, 0, length).permute(order);
    return ops::copy(copy, x).then(use(copy));
  });
}

template <class Epilogue, class C, class A, class B, class... Extras, class... Arguments>
Operation<> multiply(TypeList<Extras...> extras, TensorView<C> c, const TensorView<const A>& a,
                     const TensorView<const B>& b, const MatmulOptions& options, const Arguments&... arguments) {
  using Acc = Accumulator<A>;
  const Card card = card_of(c.device(), options.launch);
  if constexpr (std::is_floating_point_v<A> && std::is_same_v<A, B> && std::is_same_v<A, C> && is_unchanged<Epilogue>) {
    // Without tensor cores, a tile of one row would leave most of its threads idle.
    const bool is_chosen = options.tile_rows + options.tile_columns + options.tile_depth + options.splits == 0;
    if (c.extent(1) == 1 && is_chosen && !card.is_cpu && !options.accumulate && !options.launch) {
      const detail::Arguments named("matmul");
      return matvec_of_batch(c,
                             broadcast_view(named, "b", b, {c.extent(0), b.extent(1), b.extent(2)}).permute({0, 2, 1}),
                             broadcast_view(named, "a", a, {c.extent(0), 1, a.extent(2)}));
    }
  }
  if (const int axis = axis_to_align(card, a, b, 2)) {
    return with_aligned_copy<A>(a, axis, [=](TensorView<const A> copy) {
      return multiply<Epilogue>(extras, c, copy, b, options, arguments...);
    });
  }
  if (const int axis = axis_to_align(card, b, a, 1)) {
    return with_aligned_copy<B>(b, axis, [=](TensorView<const B> copy) {
      return multiply<Epilogue>(extras, c, a, copy, options, arguments...);
    });
  }
  static const std::array whole_kernels{Kernel{"matmul", &multiply_tiles<C, A, B, Summing::usual, Epilogue, Extras...>},
                                        Kernel{"matmul", &multiply_tiles<C, A, B, quickest<A>, Epilogue, Extras...>},
                                        Kernel{"matmul", &multiply_tiles<C, A, B, widest<C, A>, Epilogue, Extras...>}};
  static const std::array parts_kernels{Kernel{"matmul_parts", &multiply_parts<A, B, Summing::usual>},
                                        Kernel{"matmul_parts", &multiply_parts<A, B, quickest<A>>}};
  const Summing summing = summing_of<C, A, B>(a.extent(2), options);
  const auto form = static_cast<std::size_t>(summing);
  Tiling tiling = choose_tiling(problem_of(card, c.shape(), a, b, summing), card, options);
  if (summing == Summing::wide) tiling.splits = 1;
  return split_along_depth<Acc, Epilogue>(
      extras, c, tiling, options.accumulate,
      [&](const Partition<C>& pieces) {
        return whole_kernels[form](pieces, a, b, tiling.depth, options.accumulate, arguments...);
      },
      [=](const Partition<Acc>& pieces) { return parts_kernels[form](pieces, a, b, tiling.depth, tiling.splits); },
      arguments...);
}

template <class Epilogue, class C, class A, class B, class... Extras, class... Arguments>
[[gnu::noinline]]  // or g++ 12 warns that an empty optional is read
Launch
grouped_launch(TypeList<Extras...>, TensorView<C> c, const TensorView<const A>& a, const TensorView<const B>& b,
               const TensorView<const std::int32_t>& ends, MatmulOptions options, const Arguments&... arguments) {
  static const std::array kernels{
      Kernel{"grouped_matmul", &multiply_groups<C, A, B, Summing::usual, Epilogue, Extras...>},
      Kernel{"grouped_matmul", &multiply_groups<C, A, B, quickest<A>, Epilogue, Extras...>},
      Kernel{"grouped_matmul", &multiply_groups<C, A, B, widest<C, A>, Epilogue, Extras...>}};
  const Shape groups = ends.shape();
  check_matmul("grouped_matmul", c.shape(), a.shape(), b.shape(), options, &groups);
  const Summing summing = summing_of<C, A, B>(a.extent(1), options);
  const auto& kernel = kernels[static_cast<std::size_t>(summing)];
  const Card card = card_of(c.device(), options.launch);
  // A whole tile is multiplied for each of its groups, and its result stays in registers beside the accumulator.
  if (options.tile_rows == 0) options.tile_rows = c.extent(0) <= 128 * groups[0] ? 64 : 128;
  const bool may_be_wide = card.has_wgmma && !card.is_tile_ir && summing != Summing::wide;
  if (options.tile_columns == 0 &&
      (!may_be_wide || sizeof(C) > 2 || (is_fp8<A> && !options.fast_accumulation) || options.accumulate))
    options.tile_columns = may_be_wide ? 128 : 64;
  options.splits = 1;
  const Tiling tiling = choose_tiling(problem_of(card, as_batch(c).shape(), as_batch(a), b, summing), card, options);
  return kernel(as_batch(c).partition({1, tiling.rows, tiling.columns}), as_batch(a), b, ends, tiling.depth,
                std::bit_width(static_cast<std::uint64_t>(groups[0] - 1)), options.accumulate, arguments...)
      .with(options.launch.value_or(LaunchOptions()));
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

template <class Output, class Operand>
using NoEpilogue = std::conditional_t<wraps<ElementOf<Output>, ElementOf<Operand>>, Wrapped<ElementOf<Output>>,
                                      Unchanged<AccumulatorOf<Operand>>>;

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
  return matmul(c, a, b, options, detail::matmuls::NoEpilogue<Output, A>());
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
  return grouped_matmul(c, a, b, ends, options, detail::matmuls::NoEpilogue<Output, A>());
}

}  // namespace tegula::kernels
