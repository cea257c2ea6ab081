// The tile programs of matmul. Every tensor is a batch of matrices, and a batch of one is broadcast.
#pragma once

#include <tegula/kernels/detail/exact.hpp>
#include <tegula/kernels/detail/matmul_common.hpp>

namespace tegula::kernels::detail::matmuls {

enum class Summing : std::uint8_t {
  usual,
  fast,  // by approximate::mma
  wide,  // integers, in 64 bits
};

/// Stands for a wide sum that has overflowed.
inline constexpr std::int64_t overflowed = std::numeric_limits<std::int64_t>::min();

template <class A, Summing How>
using Sum = std::conditional_t<How == Summing::wide, std::int64_t, Accumulator<A>>;

/// The operands of one program's output tile.
template <class A, class B, Summing How>
struct Operands {
  template <class C>
  Operands(const Out<C, 3>& c, const In<A, 3>& a, const In<B, 3>& b, int depth)
      : as(a.tiled({1, c.tile_extent(1), depth})),
        bs(b.tiled({1, depth, c.tile_extent(2)})),
        row(c.index(1)),
        column(c.index(2)) {}

  /// Accumulates over the tiles from `begin` up to `end` along K.
  Tile<Sum<A, How>, 2> accumulate_tiles(const Integer& batch, const Integer& begin, const Integer& end) const {
    auto accumulator = zeros<Sum<A, How>>({as.tile_extent(1), bs.tile_extent(2)});
    std::optional<Tile<double, 2>> estimate;
    if (How == Summing::wide && sizeof(A) >= 4) estimate.emplace(zeros<double>(accumulator.shape()));
    for (auto k : range(begin, end)) {
      const auto multiply = [&](const auto& a, const auto& b) {
        if constexpr (How == Summing::wide) {
          if (estimate) *estimate = mma(cast<double>(a), cast<double>(b), *estimate);
          return mma(cast<Sum<A, How>>(a), cast<Sum<A, How>>(b), accumulator);
        } else {
          return How == Summing::fast ? approximate::mma(a, b, accumulator) : mma(a, b, accumulator);
        }
      };
      accumulator = multiply(as_matrix(as.load(minimum(batch, as.tiles(0) - 1), row, k)),
                             as_matrix(bs.load(minimum(batch, bs.tiles(0) - 1), k, column)));
    }
    if constexpr (How == Summing::wide) {
      if (estimate) return where(abs(*estimate - cast<double>(accumulator)) < 0x1p63, accumulator, overflowed);
    }
    return accumulator;
  }

  InTiles<A, 3> as;
  InTiles<B, 3> bs;
  Integer row, column;
};

/// The type in which a result is added to an output, without rounding what that held.
template <class Result, class C>
using Total = std::conditional_t<
    std::is_same_v<Result, C> || (is_integer<Result> == is_integer<C> && sizeof(Result) > sizeof(C)), Result,
    std::conditional_t<is_integer<Result> && is_integer<C>, std::conditional_t<sizeof(C) == sizeof(Result), Result, C>,
                       std::conditional_t<is_integer<C> || sizeof(C) == 8, double, float>>>;

/// `result`, plus what `c` holds if it `accumulates`.
template <class C, class Result, class Convert>
Tile<C, 2> with_held(const Out<C, 3>& c, const Tile<Result, 2>& result, bool accumulates, const Convert& as_output) {
  using Sum = Total<Result, C>;
  return accumulates ? as_output(cast<Sum>(result) + cast<Sum>(as_matrix(c.load()))) : as_output(result);
}

template <class C>
Tile<C, 2> with_held(const Out<C, 3>& c, const Tile<float, 2>& result, bool accumulates) {
  return with_held(c, result, accumulates, [](const auto& total) { return cast<C>(total); });
}

/// The epilogue of integers of 32 or 64 bits whose output has their type, and which wrap there as in NumPy.
template <class T>
struct Wrapped {
  Tile<T, 2> operator()(const Tile<Accumulator<T>, 2>& sums, const TilePlace&) const { return cast<T>(sums); }
};

template <class Epilogue>
inline constexpr bool is_unchanged = false;
template <class T>
inline constexpr bool is_unchanged<Unchanged<T>> = true;

/// A result fails the operation if an integer C cannot hold it, unless `is_kept` says that it is dropped. Of an
/// epilogue's results, only wider integers are checked.
template <class Epilogue, class C, class Acc, class Mask, class... Extras>
Tile<C, 2> apply_epilogue_where(const Mask& is_kept, const Out<C, 3>& c, const Integer& batch,
                                const Tile<Acc, 2>& accumulator, bool accumulate, const Extras&... extras) {
  const TilePlace place{batch, c.index(1), c.index(2), accumulator.shape()};
  const auto where_kept = [&](const auto& tile) { return where(as_matrix(c.valid()) & is_kept, tile, 0); };
  const auto as_output = [&]<class Result>(const Tile<Result, 2>& result) {
    if constexpr (is_integer<C> && !std::is_same_v<Result, C> &&
                  (is_unchanged<Epilogue> || (is_integer<Result> && sizeof(C) < sizeof(Result)))) {
      return result_as<C>("matmul", where_kept(result));
    } else {
      return cast<C>(result);
    }
  };
  if constexpr (std::is_same_v<Acc, std::int64_t> && !std::is_same_v<Epilogue, Wrapped<C>>)
    assert_that(where_kept(accumulator) != overflowed,
                "matmul: a sum does not fit in i64; cast the operands to floats");
  if constexpr (is_unchanged<Epilogue> && is_integer<Acc>) {
    if (!accumulate) return as_output(accumulator);
    return with_held(c, cast<std::int64_t>(accumulator), true, as_output);
  } else if constexpr (std::is_same_v<Acc, std::int64_t> && !ExtrasOf<Epilogue>::template takes<Acc>) {
    const auto sums = where_kept(accumulator);
    assert_that(sums == cast<Acc>(cast<int>(sums)),
                "matmul: a sum does not fit in the i32 that an epilogue or scales take; leave those out, and use an "
                "output of i64 or of floats");
    return with_held(c, Epilogue()(cast<int>(sums), place, extras...), accumulate, as_output);
  } else {
    return with_held(c, Epilogue()(accumulator, place, extras...), accumulate, as_output);
  }
}

template <class Epilogue, class... Arguments>
auto apply_epilogue(const Arguments&... arguments) {
  return apply_epilogue_where<Epilogue>(true, arguments...);
}

template <class C, class A, class B, Summing How, class Epilogue, class... Extras>
void multiply_tiles(Out<C, 3> c, In<A, 3> a, In<B, 3> b, Const<int> depth, Const<bool> accumulate, Extras... extras) {
  const Operands<A, B, How> operands(c, a, b, depth);
  const auto accumulator = operands.accumulate_tiles(c.index(0), 0, operands.as.tiles(2));
  c.store(expand_dims(apply_epilogue<Epilogue>(c, c.index(0), accumulator, accumulate, extras...), 0));
}

/// Split-K. `parts` has `splits` matrices for each matrix of the batch. Each accumulates its own range of K.
template <class A, class B, Summing How>
void multiply_parts(Out<Accumulator<A>, 3> parts, In<A, 3> a, In<B, 3> b, Const<int> depth,
                    Scalar<std::int64_t> splits) {
  const Operands<A, B, How> operands(parts, a, b, depth);
  const Integer iterations = operands.as.tiles(2), split = parts.index(0) % splits;
  const auto accumulator = operands.accumulate_tiles(parts.index(0) / splits, split * iterations / splits,
                                                     (split + 1) * iterations / splits);
  parts.store(expand_dims(accumulator, 0));
}

/// The parts are added in one order, so the result is the same in every run.
template <class C, class Acc, class Epilogue, class... Extras>
void add_parts(Out<C, 3> c, In<Acc, 3> parts, Const<int> splits, Const<bool> accumulate, Extras... extras) {
  const auto tiles = parts.tiled({splits, c.tile_extent(1), c.tile_extent(2)});
  const auto accumulator = tegula::sum(tiles.load(c.index(0), c.index(1), c.index(2)), 0, keepdims);
  c.store(expand_dims(apply_epilogue<Epilogue>(c, c.index(0), as_matrix(accumulator), accumulate, extras...), 0));
}

/// A tile of rows takes one matmul for each group that has a row in it. `search_steps` steps of a binary search must be
/// enough for all the groups.
template <class C, class A, class B, Summing How, class Epilogue, class... Extras>
void multiply_groups(Out<C, 3> c, In<A, 3> a, In<B, 3> b, In<std::int32_t, 1> ends, Const<int> depth,
                     Const<int> search_steps, Const<bool> accumulate, Extras... extras) {
  const Operands<A, B, How> operands(c, a, b, depth);
  const Integer groups = ends.extent(0), top = c.index(1) * c.tile_extent(1), bottom = top + c.tile_extent(1);
  const auto end_of = [&](const Integer& group) {
    return where(group < 0, 0, Integer(item(ends.tiled({1}).load(minimum(maximum(group, 0), groups - 1)))));
  };
  // Each tile of rows checks its share of the ends.
  for (auto group : range(c.index(1), groups, maximum(ceil_divide(c.extent(1), c.tile_extent(1)), 1))) {
    assert_that((end_of(group - 1) <= end_of(group)) & (end_of(group) <= c.extent(1)),
                "grouped_matmul: ends must not fall, and must lie from 0 to the number of rows; pass the cumulative "
                "sums of the groups' sizes");
  }
  const auto group_of = [&](const Integer& row) {
    Integer group = 0;
    for (int step = 1 << search_steps >> 1; step > 0; step /= 2)
      group = where(end_of(group + (step - 1)) <= row, group + step, group);
    return minimum(maximum(group, 0), groups - 1);
  };
  // Rows past the last group need no matmul.
  const Integer last_row = minimum(bottom, end_of(groups - 1)) - 1;
  const auto row = iota<int>({c.tile_extent(1), 1}, 0);
  const auto within_tile = [&](const Integer& end) { return cast<int>(minimum(maximum(end, top), bottom) - top); };
  auto result = accumulate ? as_matrix(c.load()) : zeros<C>({c.tile_extent(1), c.tile_extent(2)});
  for (auto group : range(group_of(top), group_of(last_row) + 1)) {
    const auto begin = within_tile(end_of(group - 1)), end = within_tile(end_of(group));
    when(begin < end, [&] {
      const auto accumulator = operands.accumulate_tiles(group, 0, operands.as.tiles(2));
      const auto is_own = (begin <= row) & (row < end);
      result =
          where(is_own, apply_epilogue_where<Epilogue>(is_own, c, group, accumulator, accumulate, extras...), result);
    });
  }
  c.store(expand_dims(result, 0));
}

}  // namespace tegula::kernels::detail::matmuls
