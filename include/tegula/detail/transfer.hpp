// The untyped operations that allocate, fill and copy tensors.
#pragma once

#include <tegula/detail/literal.hpp>
#include <tegula/detail/node.hpp>
#include <tegula/detail/tensor_data.hpp>

namespace tegula::detail::transfer {

enum class Contents : std::uint8_t { unspecified, zeros };

// `allocate` and `upload` have a TensorData as their result.
NodePtr allocate(Device device, DType dtype, const Shape& shape, Contents contents);
/// `owner` keeps `elements` alive and unchanged. Without one, they are needed only while the node is run.
NodePtr upload(Device device, DType dtype, const void* elements, std::size_t count, const Shape& shape,
               std::shared_ptr<const void> owner);

NodePtr copy(TensorData to, TensorData from);
NodePtr fill(TensorData to, Literal value);
/// Copies to row-major host memory, which `owner` keeps alive. The node ends when the elements have arrived.
NodePtr download(TensorData from, void* elements, std::shared_ptr<const void> owner);
/// Calls `function` with the address of a contiguous tensor on a CPU device.
NodePtr on_host(TensorData tensor, bool writes, std::function<void(void*)> function);

/// A vector of T, but of bytes for bool, which std::vector would pack.
template <class T>
using HostElements = std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>>;

/// Gives a std::vector<T>.
template <class T>
NodePtr to_vector(TensorData tensor) {
  return node::then(node::constant(nullptr), [tensor = std::move(tensor)](const Box&) {
    const auto elements = std::make_shared<HostElements<T>>(tensor.host_size());
    return node::then(download(tensor, elements->data(), elements), [elements](const Box&) {
      if constexpr (std::is_same_v<T, bool>) {
        return node::constant(box(std::vector<bool>(elements->begin(), elements->end())));
      } else {
        return node::constant(elements);
      }
    });
  });
}

}  // namespace tegula::detail::transfer
