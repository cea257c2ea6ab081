#include "runtime/tensors/strided.hpp"

#include <cstring>
#include <numeric>
#include <tegula/kernel.hpp>

#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"

namespace tegula::detail {
namespace {

/// Puts the axes in the destination's order in memory, merges those that both views allow, and pads to `max_rank`.
void simplify(TensorData& to, TensorData& from) {
  std::vector<int> order(to.shape.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return to.strides[a] < to.strides[b]; });
  Shape shape = filled_shape(max_rank, 1);
  Shape to_strides = shape;
  Shape from_strides = shape;
  int last = max_rank;
  for (const int axis : order) {
    if (to.shape[axis] == 1) continue;
    if (last < max_rank && to.strides[axis] == i128{to_strides[last]} * shape[last] &&
        from.strides[axis] == i128{from_strides[last]} * shape[last]) {
      shape[last] *= to.shape[axis];
      continue;
    }
    --last;
    shape[last] = to.shape[axis];
    to_strides[last] = to.strides[axis];
    from_strides[last] = from.strides[axis];
  }
  to.shape = from.shape = shape;
  to.strides = to_strides;
  from.strides = from_strides;
}

/// The tile extends along each view's contiguous axis, so that both loads and stores coalesce.
Shape tile_for(const TensorData& to, const TensorData& from) {
  constexpr i64 elements = 2048;
  Shape tile = filled_shape(max_rank, 1);
  i64 left = elements;
  const auto grow = [&](int axis, i64 most) {
    for (; tile[axis] < std::min(to.shape[axis], most) && left > 1; left /= 2) tile[axis] *= 2;
  };
  for (int axis = 0; axis < max_rank - 1; ++axis) {
    if (from.strides[axis] == 1) grow(axis, 32);
  }
  for (int axis = max_rank; axis-- > 0;) grow(axis, elements);
  return tile;
}

/// Calls `make` with the unsigned type of the tensor's size, since only bits are moved.
template <class Make>
Launch with_bits_type(const TensorData& tensor, Make make) {
  switch (size_of(tensor.dtype)) {
    case 1: return make(std::uint8_t());
    case 2: return make(std::uint16_t());
    case 4: return make(std::uint32_t());
    default: return make(std::uint64_t());
  }
}

template <class T>
TensorView<T> view_as(TensorData tensor) {
  tensor.dtype = dtype_of<T>;
  return TensorAccess::make<TensorView<T>>(std::move(tensor));
}

}  // namespace

Launch copy_by_kernel(const TensorData& destination, const TensorData& source) {
  TensorData to = destination;
  TensorData from = source;
  simplify(to, from);
  return with_bits_type(to, [&]<class T>(T) {
    static const auto* const kernel =
        new Kernel{"copy", [](Out<T, max_rank> z, In<T, max_rank> x) { z.store(x.load_like(z)); }};
    return (*kernel)(view_as<T>(to).partition(tile_for(to, from)), view_as<T>(from));
  });
}

Launch fill_by_kernel(const TensorData& destination, u64 bits) {
  TensorData to = destination;
  TensorData same = destination;
  simplify(to, same);
  return with_bits_type(to, [&]<class T>(T) {
    static const auto* const kernel = new Kernel{"fill", [](Out<T, max_rank> z, Scalar<T> value) { z.store(value); }};
    return (*kernel)(view_as<T>(to).partition(tile_for(to, same)), static_cast<T>(bits));
  });
}

void copy_on_host(const TensorData& destination, const TensorData& source) {
  TensorData to = destination;
  TensorData from = source;
  simplify(to, from);
  const i64 size = size_of(to.dtype);
  const i64 length = to.shape[-1];
  const i64 to_step = to.strides[-1] * size;
  const i64 from_step = from.strides[-1] * size;
  Shape rows = to.shape;
  rows[-1] = 1;
  Shape index = filled_shape(max_rank, 0);
  do {
    std::byte* const to_row = address_of(to) + dot(index, to.strides) * size;
    const std::byte* const from_row = address_of(from) + dot(index, from.strides) * size;
    if (to_step == size && from_step == size) {
      std::memcpy(to_row, from_row, length * size);
    } else {
      for (i64 at = 0; at < length; ++at) std::memcpy(to_row + at * to_step, from_row + at * from_step, size);
    }
  } while (advance(index, rows));
}

}  // namespace tegula::detail
