// The untyped tensor beneath Tensor and TensorView.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tegula/device.hpp>
#include <tegula/dtype.hpp>
#include <tegula/shape.hpp>

namespace tegula::detail {

class Buffer;

/// A strided window that lies wholly inside its buffer, and keeps it alive.
struct TensorData {
  std::shared_ptr<Buffer> buffer;  // null once moved from
  DType dtype = DType::f32;
  std::int64_t offset = 0;  // in elements, as are the strides, which are never negative
  Shape shape;
  Shape strides;

  /// Zeros in host memory that `device` can copy to and from while the host does other work.
  static TensorData pinned(Device device, DType dtype, const Shape& shape);
  /// Memory that someone else allocated. `owner` is kept until the last view of it goes.
  static TensorData borrow(Device device, DType dtype, const void* address, std::size_t count,
                           std::shared_ptr<const void> owner);

  Device device() const;
  void* address() const;
  std::int64_t size() const;
  /// The size, refused if a host vector could not hold that many elements.
  std::size_t host_size() const;
  bool is_contiguous() const;
  bool may_overlap(const TensorData& other) const;
  /// As NumPy prints it. It waits for the values.
  std::string describe() const;

  TensorData slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const;
  std::vector<TensorData> split(int axis, std::int64_t parts) const;
  TensorData permute(const Shape& order) const;
  TensorData reshape(const Shape& new_shape) const;
  TensorData as_strided(const Shape& new_shape, const Shape& new_strides) const;
  TensorData reinterpret(DType new_dtype) const;
  /// Throws unless `tile` can partition this tensor.
  void check_partition(const Shape& tile) const;
};

/// How a ragged partition cuts its tensor.
struct Segments {
  /// Throws unless they suit the tensor.
  Segments(const TensorData& tensor, const Shape& tile, int given_axis, const TensorData& given_offsets);

  int axis;
  TensorData offsets;
};

}  // namespace tegula::detail
