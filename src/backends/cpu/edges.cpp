#include "backends/cpu/edges.hpp"

#include <cstring>
#include <utility>

#include "runtime/launch/segments.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::cpu {
namespace {

void pad(std::byte* tile, i64 bytes, int element_size, ir::Bits padding) {
  if (padding == 0) return void(std::memset(tile, 0, bytes));
  std::memcpy(tile, &padding, element_size);
  for (i64 done = element_size; done < bytes; done *= 2) std::memcpy(tile + done, tile, std::min(done, bytes - done));
}

}  // namespace

void move_tile(const PreparedLaunch& launch, const TileAccess& access, const i64* program, const i64* indices,
               std::byte* copy) {
  const TensorData& tensor = launch.arguments[access.parameter].tensor;
  const int size = size_of(tensor.dtype);
  const Shape& tile = access.tile;
  Shape inside = tile;
  i64 in_tensor = 0;
  i64 in_copy = 0;
  bool is_empty = false;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    auto [low, high] = reach_of(launch, access.parameter, access.piece_of, axis, program);
    const i128 first = low + i128{indices[axis]} * (access.addressing == Addressing::element ? 1 : tile[axis]);
    if (access.addressing == Addressing::unchecked) low = 0, high = tensor.shape[axis];
    const i128 start = std::max<i128>(first, low);
    const i128 end = std::min<i128>(first + tile[axis], high);
    is_empty = start >= end;
    if (is_empty) break;
    inside[axis] = static_cast<i64>(end - start);
    in_tensor += static_cast<i64>(start) * tensor.strides[axis];
    in_copy += static_cast<i64>(start - first) * access.strides[axis];
  }
  if (!access.stores && (is_empty || inside != tile)) pad(copy, element_count(tile) * size, size, access.padding);
  if (is_empty) return;

  i64 run_bytes = size;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    if (tensor.strides[axis] == 1 && access.strides[axis] == 1) run_bytes *= std::exchange(inside[axis], 1);
  }
  std::byte* const data = address_of(tensor);
  Shape position = filled_shape(tile.rank(), 0);
  do {
    std::byte* const theirs = data + (in_tensor + dot(position, tensor.strides)) * size;
    std::byte* const ours = copy + (in_copy + dot(position, access.strides)) * size;
    std::memcpy(access.stores ? theirs : ours, access.stores ? ours : theirs, run_bytes);
  } while (advance(position, inside));
}

}  // namespace tegula::detail::cpu
