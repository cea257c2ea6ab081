// The position of the greatest element of each row.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>
#include <utility>

namespace tegula::kernels {
namespace detail {

// Padding is the lowest value and comes last, so it never wins a tie.

template <class I, class X>
void argmax_program(Out<I, 3> positions, In<X, 3> x, Const<std::int64_t> columns) {
  const TileShape<3> tile{1, positions.tile_extent(1), columns};
  const auto rows = load_as(x, tile, lowest<Widened<X>>, positions.index(0), positions.index(1), 0);
  positions.store(cast<I>(tegula::argmax(rows, 2, keepdims)));
}

/// For each chunk of a long row: its maximum, and where in the row that is.
template <class X>
void argmax_chunk_program(Out<Widened<X>, 3> maxima, Out<std::int64_t, 3> positions, In<X, 3> x) {
  const auto chunk =
      load_as(x, {1, 1, row_chunk}, lowest<Widened<X>>, maxima.index(0), maxima.index(1), maxima.index(2));
  maxima.store(tegula::max(chunk));
  positions.store(maxima.index(2) * row_chunk + tegula::argmax(chunk));
}

template <class I, class R>
void argmax_merge_program(Out<I, 3> position, In<R, 3> maxima, In<std::int64_t, 3> positions) {
  constexpr int width = 256;
  const auto tiles = maxima.tiled({1, 1, width}, lowest<R>);
  const auto max_of = [&](const Scalar<std::int64_t>& chunk) {
    return maxima.gather(indices(position.index(0), position.index(1), chunk));
  };
  Scalar<std::int64_t> best = 0;
  for (auto k : range(tiles.tiles(2))) {
    const auto candidate = k * width + tegula::argmax(tiles.load(position.index(0), position.index(1), k));
    const auto held = max_of(best);
    // The first NaN beats everything.
    // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself
    best = where(!((held != held) | (max_of(candidate) <= held)), candidate, best);
  }
  position.store(cast<I>(positions.gather(indices(position.index(0), position.index(1), best))));
}

template <class I, class X>
Operation<> argmax_of_rows(TensorView<I> positions, TensorView<const X> x) {
  using R = Widened<X>;
  const Shape tile = row_tile<std::int64_t>(x.shape());
  const Partition<I> pieces = positions.partition({1, tile[1], 1});
  if (x.extent(2) <= tile[2]) return kernel_for<argmax_program<I, X>>("argmax")(pieces, x, tile[2]);
  const Shape chunks{x.extent(0), x.extent(1), count_tiles(x.extent(2), row_chunk)};
  return with_temporary<R>(x.device(), chunks, [=](TensorView<R> maxima) {
    return with_temporary<std::int64_t>(x.device(), chunks, [=](TensorView<std::int64_t> places) {
      const Launch search = kernel_for<argmax_chunk_program<X>>("argmax_chunk")(
          TensorView<R>(maxima).partition({1, 1, 1}), places.partition({1, 1, 1}), x);
      return search.then(kernel_for<argmax_merge_program<I, R>>("argmax_merge")(pieces, maxima, places));
    });
  });
}

}  // namespace detail

/// Along the last axis, which `positions` lacks: the first greatest element, or the first NaN.
template <detail::WritableIntegers Positions, detail::Readable X>
Operation<> argmax(Positions&& positions, const X& x) {
  using namespace detail;
  const Arguments arguments("argmax");
  arguments.need_rank("x", x.shape(), 1, max_rank, "[..., columns]");
  arguments.need_shape("the output", positions.shape(), without_last(x.shape()), "x's shape without its last axis");
  if (x.extent(-1) == 0)
    arguments.refuse(Arguments::describe("x", x.shape()) + ", whose rows have no element to choose");
  if (std::cmp_greater(x.extent(-1) - 1, highest<ElementOf<Positions>>)) {
    arguments.refuse("positions in rows of " + std::to_string(x.extent(-1)) + " do not fit in " +
                     std::string(name_of(dtype_of<ElementOf<Positions>>)));
  }
  const auto [outputs, inputs] = with_three_axes(arguments, 1, as_column(positions.view()), x.view());
  return argmax_of_rows(outputs, inputs);
}

}  // namespace tegula::kernels
