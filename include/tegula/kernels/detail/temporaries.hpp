// The tensors that pass between a function's launches. Each run of the operation takes its own from the device's pool.
#pragma once

#include <tegula/ops.hpp>

namespace tegula::kernels::detail {

/// Unlike a lambda's type, it is shared between callers, so the code that composes operations is compiled less often.
template <class... Ts>
using UseOf = std::type_identity_t<std::function<Operation<>(TensorView<Ts>...)>>;

/// The operation that `use` makes from a view of a new tensor, whose elements are unspecified.
template <class T>
Operation<> with_temporary(Device device, const Shape& shape, UseOf<T> use) {
  return ops::empty<T>(device, shape).then([use = std::move(use)](Tensor<T> tensor) { return use(tensor.view()); });
}

template <class>
using ShapeFor = Shape;

/// The same, for several tensors.
template <class... Ts>
Operation<> with_temporaries(Device device, const ShapeFor<Ts>&... shapes, UseOf<Ts...> use) {
  return when_all(ops::empty<Ts>(device, shapes)...).then([use = std::move(use)](Tensor<Ts>... tensors) {
    return use(tensors.view()...);
  });
}

}  // namespace tegula::kernels::detail
