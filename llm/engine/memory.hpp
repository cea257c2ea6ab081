// How much memory a device has left, and so how large the KV cache can be.
#pragma once

#include <tegula/tegula.hpp>

namespace tegula::llm {

template <class T>
TensorView<T> allocate(const Device& device, const Shape& shape) {
  return ops::empty<T>(device, shape).sync().view();
}

bool is_out_of_memory(const Error& error);
bool can_allocate(const Device& device, int64_t bytes);

/// From `least` to `most`: as many as fit in 85% of a GPU's free memory, or in a quarter of the host's.
int64_t pages_that_fit(const Device& device, int64_t page_bytes, int64_t least, int64_t most);

}  // namespace tegula::llm
