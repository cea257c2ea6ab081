// Counts of a tensor's elements, by value or by range.
#pragma once

#include <cmath>
#include <tegula/kernels/detail/exact.hpp>
#include <tegula/kernels/detail/partial_sums.hpp>

namespace tegula::kernels {
namespace detail {

/// Counts the elements of this program's tile. `bin_of` returns each element's bin, and whether to count it.
template <class X, class BinOf>
void count_tile(const Atomic<std::int64_t, 2>& copies, const In<X, 3>& x, std::int64_t rows, std::int64_t columns,
                const BinOf& bin_of) {
  const auto tiles = x.tiled({1, rows, columns}, 0);
  const auto i = program_id(0), j = program_id(1), k = program_id(2);
  const auto [bin, is_counted] = bin_of(tiles.load(i, j, k), tiles.valid(i, j, k));
  copies.add(indices((i + j + k) % copies.extent(0), bin), 1, is_counted);
}

template <class X>
void bincount_program(Atomic<std::int64_t, 2> copies, In<X, 3> x, Const<std::int64_t> rows,
                      Const<std::int64_t> columns) {
  count_tile(copies, x, rows, columns, [&](const Tile<X, 3>& values, const Tile<bool, 3>& exists) {
    const auto bin = cast<std::int64_t>(values);
    const auto has_bin = (bin >= 0) & (bin < copies.extent(1));
    assert_that(has_bin | !exists, "bincount: a value is negative, or not less than the number of bins");
    return std::pair(bin, exists & has_bin);
  });
}

template <class X>
void histogram_program(Atomic<std::int64_t, 2> copies, In<X, 3> x, Const<std::int64_t> rows,
                       Const<std::int64_t> columns, Scalar<double> low, Scalar<double> high, Scalar<double> width) {
  count_tile(copies, x, rows, columns, [&](const Tile<X, 3>& values, const Tile<bool, 3>& exists) {
    const auto value = in_doubles(values);
    const auto reaches = [&](const auto& edge) { return value.nearest - edge >= -value.rest; };
    // The fma rounds the product by itself, where a multiplication could be contracted with the sum.
    const auto lower_edge = [&](const Tile<std::int64_t, 3>& bin) { return fma(cast<double>(bin), width, 0.0) + low; };
    // Rounding may put this guess one bin out, so the edges decide.
    const auto guess = cast<std::int64_t>((value.nearest - low) / width);
    const auto bin =
        where(reaches(lower_edge(guess + 1)), guess + 1, where(reaches(lower_edge(guess)), guess, guess - 1));
    return std::pair(minimum(bin, copies.extent(1) - 1), exists & reaches(low) & (high - value.nearest >= value.rest));
  });
}

template <auto Program, class Count, class X, class... Numbers>
Operation<> count_elements(const char* function, TensorView<Count> counts, TensorView<const X> input,
                           Numbers... numbers) {
  const Arguments arguments(function);
  if (counts.rank() != 1 || counts.size() == 0) {
    arguments.refuse(Arguments::describe("the output", counts.shape()) + ", but must be [bins], with at least one");
  }
  const TensorView<const X> x = std::get<0>(with_three_axes(arguments, 0, input));
  // On a CPU, a copy of the bins moves to each program's core. A long tile amortises that.
  const Shape tile = flat_tile(is_compiled_cpu(x.device()) ? 8192 : 1024, x);
  const Shape grid{x.extent(0), count_tiles(x.extent(1), tile[1]), count_tiles(x.extent(2), tile[2])};
  // Atomics on one address are serialised, so the programs spread theirs over several copies of the bins.
  const std::int64_t bins = counts.size();
  const std::int64_t copies = tile_covering(grid[0] * grid[1] * grid[2], std::min<std::int64_t>(256, (1 << 19) / bins));
  const TensorView<Count> row = counts.as_strided({1, bins}, {0, counts.strides()[0]});
  return with_temporary<std::int64_t>(x.device(), {copies, bins}, [=](TensorView<std::int64_t> partials) {
    const Launch count = kernel_for<Program>(function)(partials, x, tile[1], tile[2], numbers...).grid(grid);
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
