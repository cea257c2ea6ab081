// The tensors that pass between a function's launches. Each run of the operation takes its own from the device's pool.
#pragma once

#include <tegula/ops.hpp>

namespace tegula::kernels::detail {

/// The operation that `use` makes from a view of a new tensor, whose elements are unspecified.
template <class T, class Use>
Operation<> with_temporary(Device device, const Shape& shape, Use use) {
  return ops::empty<T>(device, shape).then([use](Tensor<T> tensor) { return use(tensor.view()); });
}

}  // namespace tegula::kernels::detail
