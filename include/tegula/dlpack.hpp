// Exchanging tensors with other libraries, with no copy, through DLPack. Its own header is not needed.
#pragma once

#include <optional>
#include <tegula/stream.hpp>
#include <tegula/tensor.hpp>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tegula {
namespace detail {

using OptionalStream = std::optional<Stream>;

DLManagedTensorVersioned* export_versioned(const TensorData& tensor, bool is_read_only, const OptionalStream& stream);
DLManagedTensor* export_legacy(const TensorData& tensor, const OptionalStream& stream);
TensorData import_tensor(DLManagedTensorVersioned* managed, DType dtype, bool writes, const OptionalStream& stream);
TensorData import_tensor(DLManagedTensor* managed, DType dtype, bool writes, const OptionalStream& stream);

}  // namespace detail

/// Exports a tensor until the consumer calls the deleter. A const tensor is read-only. Without a stream, this call
/// waits for the work that uses the tensor. With the consumer's stream, that stream waits instead, and the memory stays
/// valid for whatever is queued there when the deleter is called.
template <class Source>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(Source&& tensor, const std::optional<Stream>& consumer = {}) {
  using Element = typename decltype(tensor.view())::element_type;
  return detail::export_versioned(detail::TensorAccess::data(tensor), std::is_const_v<Element>, consumer);
}

/// As `to_dlpack`, for consumers from before DLPack 1.0. They cannot be told that a tensor is read-only.
template <class Source>
[[nodiscard]] DLManagedTensor* to_legacy_dlpack(Source&& tensor, const std::optional<Stream>& consumer = {}) {
  return detail::export_legacy(detail::written(tensor), consumer);
}

/// Takes over a DLManagedTensorVersioned or DLManagedTensor, and calls its deleter after the last use. If this throws,
/// the caller still owns it. A read-only tensor needs a const T. Work on the view waits for what is queued on the
/// producer's stream. Without a stream, the values must be ready.
template <class T, class Managed>
TensorView<T> from_dlpack(Managed* managed, const std::optional<Stream>& producer = {}) {
  return detail::TensorAccess::make<TensorView<T>>(
      detail::import_tensor(managed, dtype_of<T>, !std::is_const_v<T>, producer));
}

}  // namespace tegula
