// Copies a matrix, or a batch of them, with its axes swapped.
#pragma once

#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels {
namespace detail {

/// `x` is a permuted view. The compiler loads it along its contiguous axis, and transposes the tile in shared memory.
template <class Y, class X>
void transpose_program(Out<Y, 3> y, In<X, 3> x) {
  y.store(result_as<Y>("transpose", x.load_like(y, 0)));
}

}  // namespace detail

/// y[..., j, i] = x[..., i, j].
template <detail::Writable Y, detail::Readable X>
Operation<> transpose(Y&& y, const X& x) {
  using namespace detail;
  const Arguments arguments("transpose");
  arguments.need_rank("x", x.shape(), 2, max_rank, "[..., rows, columns]");
  Shape order;
  for (int axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  std::swap(order[-1], order[-2]);
  const auto swapped = x.permute(order);
  arguments.need_shape("y", y.shape(), swapped.shape(), "x's shape with its last two axes swapped");
  auto [to, from] = with_three_axes(arguments, 2, y.view(), swapped);
  const bool is_cpu = is_compiled_cpu(to.device());
  // Long contiguous runs on both sides touch few pages of memory.
  const std::int64_t bytes = is_cpu ? 131072 : is_vulkan(to.device()) ? 16384 : 32768;
  const std::int64_t elements = bytes / std::max<std::size_t>({2, sizeof(ElementOf<Y>), sizeof(ElementOf<X>)});
  const std::int64_t columns = tile_covering(to.extent(2), elements / tile_covering(to.extent(1), is_cpu ? 256 : 128));
  const Shape tile{1, tile_covering(to.extent(1), elements / columns), columns};
  return kernel_for<transpose_program<ElementOf<Y>, ElementOf<X>>>("transpose")(to.partition(tile), from);
}

}  // namespace tegula::kernels
