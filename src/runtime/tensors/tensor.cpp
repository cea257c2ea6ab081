#include "runtime/tensors/tensor.hpp"

#include <unistd.h>

#include "passes/intervals.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/device/buffer.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail {

using passes::max_tensor_size;

void refuse_moved_tensor() { fail("this tensor has been moved from, and holds nothing"); }

i64 checked_size(std::string_view operation, const Shape& shape, DType dtype) {
  if (std::any_of(shape.begin(), shape.end(), [](i64 extent) { return extent < 0; })) {
    fail("{}: shape {} has an extent that is not a count", operation, shape);
  }
  const auto count = element_count_within(shape, max_tensor_size / size_of(dtype));
  if (!count) fail("{}: shape {} of {} is too large: the limit is 2^56 bytes", operation, shape, dtype);
  return *count;
}

bool TensorData::is_contiguous() const {
  const Shape dense = row_major_strides(shape);
  for (int axis = 0; axis < dense.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return size() == 0;
  }
  return true;
}

Footprint footprint_of(const TensorData& tensor) {
  return {reinterpret_cast<std::uintptr_t>(address_of(tensor)), size_of(tensor.dtype), tensor.shape, tensor.strides};
}

bool TensorData::may_overlap(const TensorData& other) const {
  if (size() == 0 || other.size() == 0) return false;
  return overlap(footprint_of(*this), footprint_of(other)) != Overlap::no;
}

i64 span_of(const TensorData& tensor) {
  if (tensor.size() == 0) return 0;
  i64 span = 1;
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) span += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return span;
}

TensorData TensorData::borrow(Device device, DType dtype, const void* address, std::size_t count,
                              std::shared_ptr<const void> owner) {
  const Shape shape{std::min<std::size_t>(count, INT64_MAX)};
  const auto bytes = static_cast<std::size_t>(checked_size("borrow", shape, dtype) * size_of(dtype));
  if ((address == nullptr && count > 0) || reinterpret_cast<std::uintptr_t>(address) % size_of(dtype) != 0) {
    fail("borrow: address {} is null, or not aligned for {}", address, dtype);
  }
  auto* first = static_cast<std::byte*>(const_cast<void*>(address));
  return {std::make_shared<Buffer>(device, first, bytes, std::move(owner)), dtype, 0, shape, {1}};
}

void* TensorData::address() const { return address_of(*this); }

Device TensorData::device() const { return buffer_of(*this).device(); }

i64 TensorData::size() const { return element_count(shape); }

std::size_t TensorData::host_size() const {
  buffer_of(*this);
  const i64 memory = i64{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGE_SIZE);
  if (memory > 0 && size() * size_of(dtype) > memory) {
    fail("to_vector: {} elements of {} do not fit in this machine's memory; read a slice", size(), dtype);
  }
  return static_cast<std::size_t>(size());
}

TensorData TensorData::slice(int axis, i64 begin, i64 end, i64 step) const {
  buffer_of(*this);
  if (axis < -shape.rank() || axis >= shape.rank()) fail("slice: axis {} does not exist in shape {}", axis, shape);
  if (begin < 0 || begin > end || end > shape[axis]) {
    fail("slice: {}..{} is not a range within axis {} of shape {}", begin, end, axis, shape);
  }
  if (step < 1) fail("slice: the step is {}, but must be at least 1", step);
  TensorData view = *this;
  view.shape[axis] = divide_up(end - begin, step);
  if (view.size() == 0) return view;
  view.offset += begin * strides[axis];
  if (view.shape[axis] > 1) view.strides[axis] *= step;
  return view;
}

std::vector<TensorData> TensorData::split(int axis, i64 parts) const {
  constexpr i64 max_parts = 1 << 20;
  buffer_of(*this);
  if (axis < -shape.rank() || axis >= shape.rank()) fail("split: axis {} does not exist in shape {}", axis, shape);
  if (parts < 1 || parts > max_parts) fail("split: {} is not a count of parts from 1 to {}", parts, max_parts);
  const auto start = [&](i64 part) { return part * (shape[axis] / parts) + std::min(part, shape[axis] % parts); };
  std::vector<TensorData> views;
  for (i64 part = 0; part < parts; ++part) views.push_back(slice(axis, start(part), start(part + 1), 1));
  return views;
}

TensorData TensorData::permute(const Shape& order) const {
  buffer_of(*this);
  if (!is_permutation(order, shape.rank())) {
    fail("permute: {} is not an order of the axes of shape {}: name each of them once", order, shape);
  }
  return {buffer, dtype, offset, permuted(shape, order), permuted(strides, order)};
}

TensorData TensorData::reshape(const Shape& new_shape) const {
  buffer_of(*this);
  if (const i64 count = checked_size("reshape", new_shape, dtype); count != size()) {
    fail("reshape: cannot turn {} into {}: they have {} and {} elements", shape, new_shape, size(), count);
  }
  if (!is_contiguous()) {
    fail("reshape: a view of shape {} with strides {} is not contiguous; reshape before slicing or permuting", shape,
         strides);
  }
  return {buffer, dtype, offset, new_shape, row_major_strides(new_shape)};
}

TensorData TensorData::as_strided(const Shape& new_shape, const Shape& new_strides) const {
  buffer_of(*this);
  const i64 count = checked_size("as_strided", new_shape, dtype);
  const auto is_bad = [](i64 stride) { return stride < 0 || stride > max_tensor_size; };
  if (new_strides.rank() != new_shape.rank() || std::any_of(new_strides.begin(), new_strides.end(), is_bad)) {
    fail("as_strided: shape {} needs one stride from 0 to 2^56 for each axis, but got {}", new_shape, new_strides);
  }
  if (count == 0) return {buffer, dtype, offset, new_shape, row_major_strides(new_shape)};
  i128 span = 1;
  for (int axis = 0; axis < new_shape.rank(); ++axis) span += i128{new_shape[axis] - 1} * new_strides[axis];
  if (span > span_of(*this)) {
    fail("as_strided: shape {} with strides {} reaches past the {} elements of the tensor", new_shape, new_strides,
         span_of(*this));
  }
  return {buffer, dtype, offset, new_shape, new_strides};
}

TensorData TensorData::reinterpret(DType new_dtype) const {
  buffer_of(*this);
  if (size_of(new_dtype) != size_of(dtype)) fail("reinterpret: {} and {} differ in size", dtype, new_dtype);
  if ((new_dtype == DType::boolean) != (dtype == DType::boolean)) {
    fail("reinterpret: {} cannot be seen as {}, since a bool's byte must stay 0 or 1; cast in a kernel", dtype,
         new_dtype);
  }
  return {buffer, new_dtype, offset, shape, strides};
}

[[gnu::hot]] void TensorData::check_partition(const Shape& tile) const {
  buffer_of(*this);
  if (tile.rank() != shape.rank()) {
    fail("partition: {} has rank {}, but the tensor's shape {} has rank {}; give one extent for each axis", tile,
         tile.rank(), shape, shape.rank());
  }
  for (const i64 extent : tile) {
    if (extent != whole && (extent < 1 || extent > max_tensor_size)) {
      fail("partition: each extent of {} must be from 1 to 2^56, or tg::whole", tile);
    }
  }
}

}  // namespace tegula::detail
