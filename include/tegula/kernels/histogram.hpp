// Counts of a tensor's elements, by value or by range.
#pragma once

#include <cmath>
#include <tegula/kernels/detail/exact.hpp>
#include <tegula/kernels/detail/partial_sums.hpp>

namespace tegula::kernels {
namespace detail {

/// A program counts so many bins by itself, and then adds its share. With more, each element takes a global atomic.
inline constexpr std::int64_t most_local_bins = 8192;

/// Counts `steps` tiles of a row. `bin_of` returns each element's bin, and whether to count it. `local_bins` covers the
/// bins, or is 0.
template <class X, class BinOf>
void count_tiles_of(const Atomic<std::int64_t, 2>& copies, const In<X, 3>& x, const TileShape<3>& tile,
                    const Scalar<std::int64_t>& steps, std::int64_t local_bins, const BinOf& bin_of) {
  const auto tiles = x.tiled(tile, 0);
  const auto i = program_id(0), j = program_id(1), first = program_id(2) * steps;
  const auto copy = (i + j + program_id(2)) % copies.extent(0);
  auto share = zeros<int>({std::max<std::int64_t>(local_bins, 1)});
  for (auto k : range(first, minimum(first + steps, tiles.tiles(2)))) {
    const auto [bin, is_counted] = bin_of(tiles.load(i, j, k), tiles.valid(i, j, k));
    if (local_bins == 0) copies.add(indices(copy, bin), 1, is_counted);
    if (local_bins > 0) share += tegula::bincount(cast<int>(bin), local_bins, is_counted);
  }
  if (local_bins > 0) copies.add(indices(copy, iota(local_bins)), cast<std::int64_t>(share), share != 0);
}

template <class X>
void bincount_program(Atomic<std::int64_t, 2> copies, In<X, 3> x, Const<std::int64_t> rows, Const<std::int64_t> columns,
                      Scalar<std::int64_t> steps, Const<std::int64_t> local_bins) {
  const auto bin_of = [&](const Tile<X, 3>& values, const Tile<bool, 3>& exists) {
    const auto bin = cast<std::int64_t>(values);
    const auto has_bin = (bin >= 0) & (bin < copies.extent(1));
    assert_that(has_bin | !exists, "bincount: a value is negative, or not less than the number of bins");
    return std::pair(bin, exists & has_bin);
  };
  count_tiles_of(copies, x, {1, rows, columns}, steps, local_bins, bin_of);
}

template <class X>
void histogram_program(Atomic<std::int64_t, 2> copies, In<X, 3> x, Const<std::int64_t> rows,
                       Const<std::int64_t> columns, Scalar<std::int64_t> steps, Const<std::int64_t> local_bins,
                       Scalar<double> low, Scalar<double> high, Scalar<double> width) {
  // The reciprocal itself would overflow for the narrowest bins.
  const auto root = 1 / sqrt(width), last = cast<double>(copies.extent(1) - 1);
  const auto bin_of = [&](const Tile<X, 3>& values, const Tile<bool, 3>& exists) {
    constexpr bool is_exact = !std::is_integral_v<X> || sizeof(X) < 8;
    const auto value = in_doubles(values);
    const auto reaches = [&](const auto& edge) {
      return is_exact ? value.nearest >= edge : value.nearest - edge >= -value.rest;
    };
    // The fma rounds the product by itself, where a multiplication could be contracted with the sum.
    const auto lower_edge = [&](const Tile<double, 3>& bin) { return fma(bin, width, 0.0) + low; };
    // Adding 2^52 rounds to an integer, and is faster than a conversion. The guess may be one bin out.
    const auto guess = (value.nearest - low) * root * root + (0x1p52 - 0.5) - 0x1p52, next = guess + 1;
    const auto bin = where(reaches(lower_edge(next)), next, where(reaches(lower_edge(guess)), guess, guess - 1));
    const auto is_inside = reaches(low) & (is_exact ? value.nearest <= high : high - value.nearest >= value.rest);
    return std::pair(cast<std::int64_t>(where(bin < last, bin, last)), exists & is_inside);
  };
  count_tiles_of(copies, x, {1, rows, columns}, steps, local_bins, bin_of);
}

template <auto Program, class Count, class X, class... Numbers>
Operation<> count_elements(const char* function, TensorView<Count> counts, TensorView<const X> input,
                           Numbers... numbers) {
  const Arguments arguments(function);
  if (counts.rank() != 1 || counts.size() == 0) {
    arguments.refuse(Arguments::describe("the output", counts.shape()) + ", but must be [bins], with at least one");
  }
  const TensorView<const X> x = std::get<0>(with_three_axes(arguments, 0, input));
  const std::int64_t bins = counts.size();
  const std::int64_t local_bins = bins <= most_local_bins ? tile_covering(bins, most_local_bins) : 0;
  const Shape tile = flat_tile(is_compiled_cpu(x.device()) ? 8192 : 2048, x);
  // Each program's share of the counts must pay for adding it, and fit in 32 bits.
  const std::int64_t along = count_tiles(x.extent(2), tile[2]), across = count_tiles(x.extent(1), tile[1]);
  const std::int64_t steps = std::clamp<std::int64_t>(
      x.extent(0) * across * along / (16 * std::max(x.device().multiprocessors(), 1)), 1, 1024);
  const Shape grid{x.extent(0), across, count_tiles(along, steps)};
  // Atomics on one address are serialised, so the programs spread theirs over several copies of the bins.
  const std::int64_t copies =
      tile_covering(grid[0] * grid[1] * grid[2], std::min<std::int64_t>(local_bins > 0 ? 16 : 256, (1 << 19) / bins));
  const TensorView<Count> row = counts.as_strided({1, bins}, {0, counts.strides()[0]});
  return with_temporary<std::int64_t>(x.device(), {copies, bins}, [=](TensorView<std::int64_t> partials) {
    const Launch count =
        kernel_for<Program>(function)(partials, x, tile[1], tile[2], steps, local_bins, numbers...).grid(grid);
    return ops::fill(partials, 0).then(count).then(add_partials(row, partials.reshape({1, copies, bins})));
  });
}

}  // namespace detail

/// counts[i] = how many elements of x equal i. A value that has no bin fails the operation, and so does a count that
/// the output cannot hold exactly.
template <detail::Writable Counts, detail::ReadableIntegers X>
Operation<> bincount(Counts&& counts, const X& x) {
  return detail::count_elements<detail::bincount_program<detail::ElementOf<X>>>("bincount", counts.view(), x.view());
}

/// Counts x in equal bins from `low` to `high`, whose edges are NumPy's in f64. Only the last includes its upper end.
/// Other values, and NaN, are left out.
template <detail::Writable Counts, detail::Readable X>
Operation<> histogram(Counts&& counts, const X& x, double low, double high) {
  using namespace detail;
  if (!(low < high && std::isfinite(high - low))) {
    Arguments("histogram")
        .refuse("the range is " + std::to_string(low) + " to " + std::to_string(high) +
                ", but must be finite and rise");
  }
  const double width = (high - low) / static_cast<double>(std::max<std::int64_t>(counts.size(), 1));
  const double farthest = std::max(-low, high);
  if (counts.size() > 1 && width < farthest - std::nextafter(farthest, 0.0))
    Arguments("histogram").refuse("the bins are too narrow for f64 to tell their edges apart; use fewer");
  return count_elements<histogram_program<ElementOf<X>>>("histogram", counts.view(), x.view(), low, high, width);
}

}  // namespace tegula::kernels
