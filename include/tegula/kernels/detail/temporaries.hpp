// The tensors that pass between a function's launches. Each run of the operation takes its own from the device's pool.
#pragma once

#include <tegula/ops.hpp>

namespace tegula::kernels::detail {

/// The operation that `use` makes from a view of a new tensor, whose elements are unspecified.
template <class T, class Use>
Operation<> with_temporary(Device device, const Shape& shape, Use use) {
  return ops::empty<T>(device, shape).then([use](Tensor<T> tensor) { return use(tensor.view()); });
}

template <class>
using ShapeFor = Shape;

/// The same, for several tensors.
template <class... Ts, class Use>
Operation<> with_temporaries(Device device, const ShapeFor<Ts>&... shapes, Use use) {
  return when_all(ops::empty<Ts>(device, shapes)...).then([use](Tensor<Ts>... tensors) {
    return use(tensors.view()...);
  });
}

}  // namespace tegula::kernels::detail
