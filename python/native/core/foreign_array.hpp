// Another library's array, during one call.
#pragma once

#include "dlpack_v1.hpp"
#include "python_objects.hpp"

namespace tegula::detail::python {

enum class Library : std::uint8_t { other, torch, cupy, numpy, jax };
struct ArrayKind;

/// `interop::device_for`, cached for each DLPack device.
Device device_at(DLPackDevice place);
/// The GPUs that `device_at` has returned, or that were passed to `note_gpu`.
const std::vector<Device>& gpus_in_use();
void note_gpu(Device device);
/// In the child of a fork, which has no work on them to wait for.
void forget_gpus();

/// Its functions throw an Error whose message follows the argument's name.
class ForeignArray {
 public:
  explicit ForeignArray(nb::handle object);

  Library library() const;
  DLPackDevice place() const { return place_; }
  /// Whether the array is on a GPU, and its library orders work and memory reuse by a current stream.
  bool has_current_stream() const;
  void* current_stream() const;

  /// A view that does not keep the array alive. If `stream` is given, the library makes it wait for the array's pending
  /// work.
  TensorData view(Device device, std::optional<void*> stream);
  // These need `view` to have been called.
  bool is_read_only() const { return is_read_only_; }
  nb::handle owner() const { return capsule_.is_valid() ? nb::handle(capsule_) : object_; }

  /// Tells autograd, which would otherwise use what it has saved of the old values.
  void note_write() const;

 private:
  void refuse_lazy_tensor() const;
  DLTensor describe() const;
  DLTensor open_capsule(nb::handle stream);

  nb::handle object_;
  const ArrayKind* kind_;
  DLPackDevice place_{};
  nb::object capsule_;
  bool is_read_only_ = false;
};

}  // namespace tegula::detail::python
