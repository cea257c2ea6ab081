// Reductions of a whole tensor to one number. They use no atomics, so each gives the same bits on every run.
#pragma once

#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels {
namespace detail {

struct Maximising {
  static constexpr const char* name = "max";
  template <class Y, class X>
  using Running = Widened<X>;
  template <class R>
  static constexpr R identity = lowest<R>;
  static auto combine(const auto& a, const auto& b) { return maximum(a, b); }
  static auto of_tile(const auto& tile) { return tegula::max(tile); }
};

struct Minimising {
  static constexpr const char* name = "min";
  template <class Y, class X>
  using Running = Widened<X>;
  template <class R>
  static constexpr R identity = highest<R>;
  static auto combine(const auto& a, const auto& b) { return minimum(a, b); }
  static auto of_tile(const auto& tile) { return tegula::min(tile); }
};

/// Calls `visit(i, j, k)` for this program's tiles, in a grid-stride loop along each axis.
template <class Y, class X, class Visit>
void each_own_tile(const Out<Y, 3>& y, const InTiles<X, 3>& tiles, const Visit& visit) {
  const auto own = [&](int axis) { return range(y.index(axis), tiles.tiles(axis), maximum(y.extent(axis), 1)); };
  for (auto i : own(0)) {
    for (auto j : own(1)) {
      for (auto k : own(2)) visit(i, j, k);
    }
  }
}

/// Each program reduces its own tiles. A CPU's registers cannot hold a tile, so it reduces each one at once. A GPU
/// combines the tiles elementwise, and reduces once at the end.
template <class Reduction, class R, class Y, class X>
void extreme_program(Out<Y, 3> y, In<X, 3> x, Const<std::int64_t> rows, Const<std::int64_t> columns,
                     Const<bool> by_tile, Scalar<double> divisor) {
  constexpr R identity = Reduction::template identity<R>;
  const auto tiles = x.tiled({1, rows, columns});
  auto running = full<R>(by_tile ? TileShape<3>{1, 1, 1} : tiles.tile_shape(), identity);
  each_own_tile(y, tiles, [&](const auto&... index) {
    const auto tile = load_as(x, tiles.tile_shape(), identity, index...);
    running = by_tile ? Reduction::combine(running, Reduction::of_tile(tile)) : Reduction::combine(running, tile);
  });
  auto extreme = Reduction::of_tile(running);
  if constexpr (!std::is_integral_v<R>) extreme /= cast<R>(divisor);
  y.store(result_as<Y>(Reduction::name, extreme));
}

/// The sum of this program's tiles, taken as in `extreme_program`. It is exact for integers, and in f64 for floats.
template <class Y, class X>
auto sum_of_own_tiles(const Out<Y, 3>& y, const InTiles<X, 3>& tiles, bool by_tile) {
  auto sums = in_halves(zeros<Widened<X>>(by_tile ? TileShape<3>{1, 1, 1} : tiles.tile_shape()));
  const auto add_to = [&](auto& running, const auto& tile) {
    running = by_tile ? running + tegula::sum(tile) : running + tile;
  };
  each_own_tile(y, tiles, [&](const auto&... index) {
    const auto halves = in_halves(tiles.load(index...));
    if constexpr (sizeof(X) == 8) add_to(sums.high, halves.high);
    add_to(sums.low, halves.low);
  });
  using R = typename decltype(sums.low)::value_type;
  return Wide<R, 0>{sizeof(X) == 8 ? tegula::sum(sums.high) : Scalar<R>(0), tegula::sum(sums.low)};
}

/// Only 64-bit elements have high halves.
template <class R, class X, class... High>
void partial_sum_program(Out<R, 3> lows, In<X, 3> x, Const<std::int64_t> rows, Const<std::int64_t> columns,
                         Const<bool> by_tile, Out<High, 3>... highs) {
  const auto total = sum_of_own_tiles(lows, x.tiled({1, rows, columns}, 0), by_tile);
  lows.store(total.low);
  (highs.store(total.high), ...);
}

/// As above but in f32, which is faster. A program whose sum overflows computes it again in f64.
template <class X>
void partial_float_sum_program(Out<double, 3> sums, In<X, 3> x, Const<std::int64_t> rows, Const<std::int64_t> columns,
                               Const<bool> by_tile) {
  const auto tiles = x.tiled({1, rows, columns}, 0);
  auto running = zeros<float>(by_tile ? TileShape<3>{1, 1, 1} : tiles.tile_shape());
  each_own_tile(sums, tiles, [&](const auto&... index) {
    const auto tile = cast<float>(tiles.load(index...));
    running = by_tile ? running + tegula::sum(tile) : running + tile;
  });
  auto total = cast<double>(tegula::sum(running));
  when(!(abs(total) < highest<double>), [&] { total = sum_of_own_tiles(sums, tiles, true).low; });
  sums.store(total);
}

/// A single program. It adds x and one tile of `highs`, and divides the sum by `divisor`.
template <class Y, class X, class... High>
void sum_program(Out<Y, 3> y, In<X, 3> x, Const<std::int64_t> rows, Const<std::int64_t> columns, Const<bool> by_tile,
                 Scalar<double> divisor, In<High, 3>... highs) {
  auto total = sum_of_own_tiles(y, x.tiled({1, rows, columns}, 0), by_tile);
  ((total.high += tegula::sum(highs.tiled({1, 1, columns}, 0).load_at(0, 0, 0))), ...);
  if constexpr (!std::is_integral_v<X>) {
    y.store(result_as<Y>("sum", fma(total.high / divisor, total.unit, total.low / divisor)));
  } else if constexpr (is_integer<Y>) {
    y.store(result_as<Y>("sum", total));
  } else {
    y.store(where(divisor == 1, result_as<Y>("sum", total), cast<Y>(in_doubles(total).nearest / divisor)));
  }
}

/// Small enough that a multiprocessor can hold all the programs that it has threads for.
inline constexpr std::int64_t reduction_tile = 2048;

/// How the first launch of a reduction divides x. With more than one program, a second reduces their results.
template <class Y, class X>
struct ReductionPlan {
  ReductionPlan(const Arguments& arguments, TensorView<Y> result, TensorView<const X> input)
      : y(only_element(arguments, result).partition({1, 1, 1})),
        x(std::get<0>(with_three_axes(arguments, 0, input))),
        by_tile(is_compiled_cpu(x.device())),
        tile(flat_tile(by_tile ? 32768 : reduction_tile, x)) {
    // No more programs than the second launch can take in one tile.
    for (int axis = 0; axis < 3; ++axis) {
      grid[axis] = std::clamp<std::int64_t>(count_tiles(x.extent(axis), tile[axis]), 1, reduction_tile / programs);
      programs *= grid[axis];
    }
  }

  static TensorView<Y> only_element(const Arguments& arguments, TensorView<Y> result) {
    if (result.size() != 1)
      arguments.refuse(Arguments::describe("the result", result.shape()) + ", but must have one element");
    return result.as_strided({1, 1, 1}, {1, 1, 1});
  }

  /// `first` launches over x, and `second` over the partial results.
  Launch first(const auto& kernel, const auto& output, const auto&... rest) const {
    return kernel(output, x, tile[1], tile[2], by_tile, rest...);
  }
  Launch second(const auto& kernel, const auto& partials, const auto&... rest) const {
    return kernel(y, partials.reshape({1, 1, programs}), 1, reduction_tile, by_tile, rest...);
  }

  Partition<Y> y;
  TensorView<const X> x;
  bool by_tile;
  Shape tile, grid{1, 1, 1};
  std::int64_t programs = 1;
};

template <class Reduction, class Y, class X>
Operation<> extreme_of(TensorView<Y> result, TensorView<const X> input, double divisor = 1) {
  using R = typename Reduction::template Running<Y, X>;
  const Arguments arguments(Reduction::name);
  const ReductionPlan plan(arguments, result, input);
  if (input.size() == 0) arguments.refuse(Arguments::describe("x", input.shape()) + ", which has no element to choose");
  if (plan.programs == 1) return plan.first(kernel_for<extreme_program<Reduction, R, Y, X>>("reduce"), plan.y, divisor);
  return with_temporary<R>(input.device(), plan.grid, [=](TensorView<R> partials) {
    return plan.first(kernel_for<extreme_program<Reduction, R, R, X>>("reduce"), partials.partition({1, 1, 1}), 1.0)
        .then(plan.second(kernel_for<extreme_program<Reduction, R, Y, R>>("reduce"), partials, divisor));
  });
}

template <class Y, class X>
Operation<> sum_of(const char* function, TensorView<Y> result, TensorView<const X> input, double divisor) {
  using R = std::conditional_t<std::is_integral_v<X>, std::int64_t, double>;
  const ReductionPlan plan(Arguments(function), result, input);
  if (plan.programs == 1) return plan.first(kernel_for<sum_program<Y, X>>("sum"), plan.y, divisor);
  const auto launches = [=]<class... High>(TensorView<R> lows, TensorView<High>... highs) {
    constexpr auto program = [] {
      if constexpr (std::is_same_v<Widened<X>, float> && std::is_same_v<Widened<Y>, float>) {
        return partial_float_sum_program<X>;
      } else {
        return partial_sum_program<R, X, High...>;
      }
    }();
    return plan.first(kernel_for<program>("partial_sum"), lows.partition({1, 1, 1}), highs.partition({1, 1, 1})...)
        .then(plan.second(kernel_for<sum_program<Y, R, High...>>("sum"), lows, divisor,
                          highs.reshape({1, 1, plan.programs})...));
  };
  return with_temporary<R>(input.device(), plan.grid, [=](TensorView<R> lows) {
    if constexpr (sizeof(X) == 8) {
      return with_temporary<R>(lows.device(), lows.shape(), [=](TensorView<R> highs) { return launches(lows, highs); });
    } else {
      return launches(lows);
    }
  });
}

}  // namespace detail

// In each, `result` has one element, of any type and with any rank. The operation fails if it is an integer and cannot
// hold the result.

/// Integers are added exactly, and no partial sum of floats overflows.
template <detail::Writable Result, detail::Readable X>
Operation<> sum(Result&& result, const X& x) {
  return detail::sum_of("sum", result.view(), x.view(), 1);
}

/// NaN if x is empty.
template <detail::WritableFloats Result, detail::Readable X>
Operation<> mean(Result&& result, const X& x) {
  return detail::sum_of("mean", result.view(), x.view(), static_cast<double>(x.size()));
}

/// NaN if any element is.
template <detail::Writable Result, detail::Readable X>
Operation<> max(Result&& result, const X& x) {
  return detail::extreme_of<detail::Maximising>(result.view(), x.view());
}

/// NaN if any element is.
template <detail::Writable Result, detail::Readable X>
Operation<> min(Result&& result, const X& x) {
  return detail::extreme_of<detail::Minimising>(result.view(), x.view());
}

}  // namespace tegula::kernels
