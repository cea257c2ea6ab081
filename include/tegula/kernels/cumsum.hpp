// Running sums along the last axis.
#pragma once

#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels {
namespace detail {

/// What a chunk is summed in, and what is carried from one chunk to the next, whose error then does not grow.
template <class Y, class X>
using Scanned = std::conditional_t<std::is_integral_v<X>, std::int64_t, Real<Y, X>>;
template <class X>
using Carried = std::conditional_t<std::is_integral_v<X>, std::int64_t, double>;

/// The totals run from the last span to the first. The scan then starts with what a GPU's L2 still holds.
template <class X>
void span_totals_program(Out<Carried<X>, 3> totals, In<X, 3> x, Const<std::int64_t> span) {
  const auto tiles = x.tiled({1, 1, row_chunk}, 0);
  const auto first = (totals.extent(2) - 1 - totals.index(2)) * (span.value() / row_chunk);
  Scalar<Carried<X>> total = 0;
  for (auto k : range(first, minimum(first + span.value() / row_chunk, tiles.tiles(2))))
    total += tegula::sum(cast<Carried<X>>(tiles.load(totals.index(0), totals.index(1), k)));
  totals.store(total);
}

inline constexpr std::int64_t max_spans = 4096;

/// Each program walks a span of some rows. If rows have several spans, `totals` has the sum of each, and `spans` covers
/// their number.
template <class Y, class X>
void cumsum_program(Out<Y, 3> y, In<X, 3> x, In<Carried<X>, 3> totals, Const<std::int64_t> columns,
                    Const<std::int64_t> spans) {
  using R = Scanned<Y, X>;
  const TileShape<3> tile{1, y.tile_extent(1), columns};
  auto carried = zeros<Carried<X>>({1, tile[1], 1});
  if (spans > 0) {
    const auto all_totals = totals.tiled({1, 1, spans}, 0).load(y.index(0), y.index(1), 0);
    carried += tegula::sum(where(iota(spans.value()) >= totals.extent(2) - y.index(2), all_totals, 0));
  }
  const auto results = y.tiled(tile);
  for (auto k : range(results.tiles(2))) {
    const auto values = cast<R>(x.tiled(tile, 0).load_at(y.index(0), y.offset(1), y.offset(2) + k * columns.value()));
    const auto sums = tegula::cumsum(values, 2) + cast<R>(carried);
    if constexpr (std::is_integral_v<X> && sizeof(X) == 8) {
      const auto before = sums - values;
      assert_that(((before ^ sums) & (values ^ sums)) >= 0, does_not_fit<Y>("cumsum"));
    }
    results.store(result_as<Y>("cumsum", sums), 0, 0, k);
    carried += cast<Carried<X>>(tegula::sum(values, 2, keepdims));
  }
}

}  // namespace detail

/// y[..., i] = the sum of x[..., 0] to x[..., i]. For another axis, pass permuted views. Integers and bools are added
/// exactly into integers, and a sum that y or int64_t cannot hold fails the operation.
template <detail::Writable Y, detail::Readable X>
Operation<> cumsum(Y&& y, const X& x) {
  using namespace detail;
  using T = ElementOf<X>;
  static_assert((std::is_integral_v<T> ? OfIntegers<Y> : OfFloats<Y>)&&!std::is_same_v<T, std::uint64_t>,
                "tegula: cumsum adds floats into floats, and bools or integers other than uint64_t into integers");
  const Arguments arguments("cumsum");
  arguments.need_rank("x", x.shape(), 1, max_rank, "[..., columns]");
  arguments.need_shape("y", y.shape(), x.shape(), "as x is");
  if (x.size() == 0) return {};
  const auto views = with_three_axes(arguments, 1, y.view(), x.view());
  const Shape shape = std::get<0>(views).shape();
  // Sums of 64 bits take twice the registers.
  const std::int64_t columns = tile_covering(shape[2], row_chunk * 4 / sizeof(Scanned<ElementOf<Y>, T>)),
                     rows = tile_covering(shape[1], 2048 / columns);
  // Splitting a row means reading it twice, which pays only if there are too few rows to fill the device.
  const std::int64_t processors = std::max(x.device().multiprocessors(), 2);
  const bool is_split = shape[0] * shape[1] < processors && shape[2] > 4 * row_chunk;
  const std::int64_t wanted = std::min(count_tiles(32 * processors, shape[0] * shape[1]), max_spans);
  const std::int64_t span = std::max(tile_covering(count_tiles(shape[2], wanted), shape[2] * 2), row_chunk);
  const Shape spans{shape[0], shape[1], is_split ? count_tiles(shape[2], span) : 0};
  // Few programs are bound by their latency, which more threads shorten.
  const bool are_few = shape[0] * count_tiles(shape[1], rows) * std::max<std::int64_t>(spans[2], 1) <= 2 * processors;
  const int warps = are_few ? static_cast<int>(std::min<std::int64_t>(rows * columns / 256, 32)) : 0;
  return with_temporary<Carried<T>>(x.device(), spans, [=](TensorView<Carried<T>> totals) -> Operation<> {
    auto [outputs, inputs] = views;
    const Launch scan = kernel_for<cumsum_program<ElementOf<Y>, T>>("cumsum")(
                            outputs.partition({1, rows, is_split ? span : whole}), inputs, totals, columns,
                            is_split ? std::max<std::int64_t>(tile_covering(spans[2], max_spans), 256) : 0)
                            .with({.warps = warps});
    if (!is_split) return scan;
    return kernel_for<span_totals_program<T>>("cumsum_totals")(totals.partition({1, 1, 1}), inputs, span).then(scan);
  });
}

}  // namespace tegula::kernels
