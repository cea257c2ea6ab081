// The last launch of kernels that split a sum among programs.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels::detail {

template <class Y, class R>
void add_partials_program(Out<Y, 2> y, In<R, 3> partials, Const<std::int64_t> at_once) {
  const auto tiles = partials.tiled({1, at_once, y.tile_extent(1)}, 0);
  auto total = zeros<R>(tiles.tile_shape());
  for (auto j : range(tiles.tiles(1))) total += tiles.load(y.index(0), j, y.index(1));
  const auto sums = tegula::sum(total, 1);
  // Integers are counts, which must not be wrapped or rounded.
  if constexpr (std::is_integral_v<R> && !std::is_same_v<Y, R>) {
    assert_that(cast<R>(cast<Y>(sums)) == sums,
                "a count does not fit in " + std::string(name_of(dtype_of<Y>)) + "; use an output of a wider type");
  }
  y.store(cast<Y>(sums));
}

/// y[i, k] = the sum over j of partials[i, j, k].
template <class Y, class R>
Launch add_partials(TensorView<Y> y, const TensorView<R>& partials) {
  // On a GPU, each iteration waits for memory. So tiles are tall, and as narrow as it takes to have many programs.
  const bool is_tall = !is_compiled_cpu(y.device()) && partials.extent(1) > 16;
  const std::int64_t columns = is_tall ? std::max<std::int64_t>(tile_covering(y.size() / 256, 64), 8) : 64;
  return kernel_for<add_partials_program<Y, R>>("add_partials")(
      y.partition({1, columns}), partials,
      is_tall ? tile_covering(partials.extent(1), 32768 / sizeof(R) / columns) : 16);
}

}  // namespace tegula::kernels::detail
