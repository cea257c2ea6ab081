// Where a tensor's elements lie in memory.
#pragma once

#include <cstddef>
#include <tegula/detail/tensor_data.hpp>

#include "runtime/device/buffer.hpp"
#include "runtime/launch/overlap.hpp"
#include "support/integers.hpp"

namespace tegula::detail {

[[noreturn]] void refuse_moved_tensor();

inline const Buffer& buffer_of(const TensorData& tensor) {
  if (tensor.buffer == nullptr) refuse_moved_tensor();
  return *tensor.buffer;
}

/// How many elements the shape has. Throws unless a tensor could have it.
i64 checked_size(std::string_view operation, const Shape& shape, DType dtype);

/// The address of the first element, on the tensor's device.
[[gnu::always_inline]] inline std::byte* address_of(const TensorData& tensor) {
  return buffer_of(tensor).address() + tensor.offset * size_of(tensor.dtype);
}

Footprint footprint_of(const TensorData& tensor);

/// How many elements lie from the first to the last, both included; 0 for an empty tensor.
i64 span_of(const TensorData& tensor);

}  // namespace tegula::detail
