// Allocations, fills and copies, as steps.
#include <cstring>
#include <tegula/detail/transfer.hpp>

#include "runtime/device/buffer.hpp"
#include "runtime/device/host_backend.hpp"
#include "runtime/operations/dispatch.hpp"
#include "runtime/operations/node.hpp"
#include "runtime/tensors/strided.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

/// A GPU copies only to and from pinned memory, so other host memory is staged in chunks of this size.
constexpr i64 staging_bytes = i64{8} << 20;

Backend& backend_of(const TensorData& tensor) { return Backend::of(tensor.device()); }
i64 bytes_of(const TensorData& tensor) { return tensor.size() * size_of(tensor.dtype); }

TensorData dense(Device device, DType dtype, const Shape& shape) {
  const std::size_t bytes = checked_size("Tensor", shape, dtype) * size_of(dtype);
  return {std::make_shared<Buffer>(device, Backend::of(device).pool(), bytes), dtype, 0, shape,
          row_major_strides(shape)};
}

TensorData pinned_for(Backend& backend, DType dtype, const Shape& shape) {
  const std::size_t bytes = checked_size("Tensor", shape, dtype) * size_of(dtype);
  Backend& host = backend.is_gpu() ? cpu_backend() : backend;
  return {std::make_shared<Buffer>(host.device(), backend.pinned_pool(), bytes, backend.is_gpu()), dtype, 0, shape,
          row_major_strides(shape)};
}

/// Waits for the last users of a new host tensor's memory, clears its taint, and returns its address.
std::byte* when_free(const TensorData& tensor) {
  retire(claim_of(address_of(tensor), bytes_of(tensor), true)).wait();
  return address_of(tensor);
}

void refuse_self_overlap(std::string_view operation, const TensorData& to) {
  if (self_overlap(footprint_of(to)) == Overlap::no) return;
  fail("{}: the destination may overlap itself, with shape {} and strides {}; each element needs memory of its own",
       operation, to.shape, to.strides);
}

void fill_bits(const Dispatch& dispatch, const TensorData& to, u64 bits) {
  Backend& backend = backend_of(to);
  const int size = size_of(to.dtype);
  if (to.size() == 0) return;
  if (!to.is_contiguous() || !backend.can_fill(size, bits)) return dispatch.launch(fill_by_kernel(to, bits));
  const auto work = [=, &backend, address = address_of(to), count = to.size()](void* stream) {
    backend.fill(address, size, bits, count, stream);
  };
  const auto repeat = [bits](const Dispatch& again, const std::vector<unsafe::Use>& uses) {
    fill_bits(again, uses[0].tensor, bits);
  };
  dispatch.perform({"fill", &backend, {{to, true}}, work, false, repeat});
}

/// Returns the fence of the copy's last step, if that step is a task.
Fence copy_between(const Dispatch& dispatch, const TensorData& to, const TensorData& from);

void repeat_copy(const Dispatch& dispatch, const std::vector<unsafe::Use>& uses) {
  copy_between(dispatch, uses[0].tensor, uses[1].tensor);
}

Fence copy_through(const Dispatch& dispatch, const TensorData& to, const TensorData& middle, const TensorData& from) {
  Dispatch first_leg = dispatch;
  // Submitting the GPU's step blocks until the host's has ended, so this thread may as well run the host's.
  first_leg.runs_inline = dispatch.runs_inline || backend_of(to).is_gpu();
  const Fence first = copy_between(first_leg, middle, from);
  const Fence second = copy_between(dispatch, to, middle);
  if (first.queue != nullptr && first.queue->backend().is_gpu()) {
    const SchedulerLock lock;
    first.queue->scheduling.staging_copies.add(second);
  }
  return second;
}

void copy_staged(const Dispatch& dispatch, Backend& gpu, const TensorData& to, const TensorData& from) {
  if (bytes_of(to) <= staging_bytes) {
    copy_through(dispatch, to, pinned_for(gpu, to.dtype, to.shape), from);
    return;
  }
  int axis = 0;
  while (to.shape[axis] == 1) ++axis;
  const i64 step = std::max<i64>(staging_bytes / (bytes_of(to) / to.shape[axis]), 1);
  for (i64 begin = 0; begin < to.shape[axis]; begin += step) {
    const i64 end = std::min(begin + step, to.shape[axis]);
    copy_staged(dispatch, gpu, to.slice(axis, begin, end, 1), from.slice(axis, begin, end, 1));
  }
}

Fence copy_between(const Dispatch& dispatch, const TensorData& to, const TensorData& from) {
  Backend& target = backend_of(to);
  Backend& source = backend_of(from);
  if (!target.is_gpu() && !source.is_gpu()) {
    // Either device can do the copy. A stream covers only its own device's work, so prefer the device that has one.
    const bool is_on_source = dispatch.has_stream_on(source) && !dispatch.has_stream_on(target);
    return dispatch.perform({"copy",
                             is_on_source ? &source : &target,
                             {{to, true}, {from, false}},
                             [to, from](void*) { copy_on_host(to, from); },
                             false,
                             repeat_copy});
  }
  Backend& gpu = target.is_gpu() ? target : source;
  for (const TensorData* side : {&to, &from}) {
    const bool is_pinned =
        side->buffer->is_pinned() && (!gpu.is_isolated() || side->buffer->is_from(gpu.pinned_pool()));
    if (gpu.reaches(backend_of(*side)) || (is_pinned && side->is_contiguous())) continue;
    copy_staged(dispatch, source.is_gpu() ? source : target, to, from);
    return {};
  }
  for (const TensorData* side : {&from, &to}) {
    if (side->is_contiguous()) continue;
    if (&target != &source) return copy_through(dispatch, to, dense(side->device(), to.dtype, to.shape), from);
    dispatch.launch(copy_by_kernel(to, from));
    return {};
  }
  const auto work = [&gpu, first = address_of(to), other = address_of(from), bytes = bytes_of(to)](void* stream) {
    gpu.copy(first, other, bytes, stream);
  };
  return dispatch.perform({"copy", &gpu, {{to, true}, {from, false}}, work, false, repeat_copy});
}

/// It has read all the elements when it returns.
void upload_into(const Dispatch& dispatch, const TensorData& tensor, const std::byte* elements) {
  Backend& backend = backend_of(tensor);
  if (!backend.is_gpu() && dispatch.recorder == nullptr) {
    std::memcpy(address_of(tensor), elements, bytes_of(tensor));
    return;
  }
  const TensorData flat = tensor.reshape({tensor.size()});
  const i64 size = size_of(tensor.dtype);
  for (i64 begin = 0; begin < flat.size(); begin += staging_bytes / size) {
    const TensorData piece = flat.slice(0, begin, std::min(begin + staging_bytes / size, flat.size()), 1);
    const TensorData staging = pinned_for(backend, piece.dtype, piece.shape);
    std::memcpy(when_free(staging), elements + begin * size, bytes_of(piece));
    copy_between(dispatch, piece, staging);
  }
}

}  // namespace

TensorData TensorData::pinned(Device device, DType dtype, const Shape& shape) {
  InsideStep::refuse_nesting();
  TensorData tensor = pinned_for(Backend::of(device), dtype, shape);
  if (device.is_gpu() && tensor.size() > 0) std::memset(when_free(tensor), 0, bytes_of(tensor));
  return tensor;
}

namespace transfer {

NodePtr allocate(Device device, DType dtype, const Shape& shape, Contents contents) {
  return node::action([=](const Dispatch& dispatch) {
    Backend& backend = Backend::of(device);
    TensorData tensor = dense(device, dtype, shape);
    // Any bytes make a valid number, but not a valid bool.
    const bool needs_zeros = contents == Contents::zeros || dtype == DType::boolean;
    if (needs_zeros && (backend.pool().caches() || dispatch.recorder != nullptr)) fill_bits(dispatch, tensor, 0);
    return node::constant(box(std::move(tensor)));
  });
}

NodePtr upload(Device device, DType dtype, const void* elements, std::size_t count, const Shape& shape,
               std::shared_ptr<const void> owner) {
  return node::action([=, held = std::move(owner)](const Dispatch& dispatch) {
    if (const i64 wanted = checked_size("Tensor::from", shape, dtype); count != static_cast<std::size_t>(wanted)) {
      fail("Tensor::from: shape {} takes {} elements, but the vector has {}", shape, wanted, count);
    }
    TensorData tensor = dense(device, dtype, shape);
    if (count > 0) upload_into(dispatch, tensor, static_cast<const std::byte*>(elements));
    return node::constant(box(std::move(tensor)));
  });
}

NodePtr copy(TensorData to, TensorData from) {
  return node::action([to = std::move(to), from = std::move(from)](const Dispatch& dispatch) {
    const Footprint written = footprint_of(to);
    const Footprint read = footprint_of(from);
    if (to.shape != from.shape)
      fail("copy: the destination's shape is {}, but the source's is {}", to.shape, from.shape);
    refuse_self_overlap("copy", to);
    if (overlap(written, read) != Overlap::no) fail("copy: the destination may overlap the source; copy from a clone");
    if (to.size() > 0) copy_between(dispatch, to, from);
    return node::constant(nullptr);
  });
}

NodePtr fill(TensorData to, Literal value) {
  return node::action([to = std::move(to), value](const Dispatch& dispatch) {
    const auto bits = ir::fit(value, to.dtype);
    if (!bits) fail("fill: {} does not fit in {}", ir::describe_number(value.dtype, value.bits), to.dtype);
    refuse_self_overlap("fill", to);
    fill_bits(dispatch, to, *bits);
    return node::constant(nullptr);
  });
}

NodePtr download(TensorData from, void* elements, std::shared_ptr<const void> owner) {
  const Device host = from.device().is_gpu() ? cpu_backend().device() : from.device();
  TensorData to = TensorData::borrow(host, from.dtype, elements, from.size(), std::move(owner)).reshape(from.shape);
  when_free(to);
  return node::finished(copy(std::move(to), std::move(from)));
}

NodePtr on_host(TensorData tensor, bool writes, std::function<void(void*)> function) {
  return node::action([tensor = std::move(tensor), writes, function = std::move(function)](const Dispatch& dispatch) {
    Backend& backend = backend_of(tensor);
    if (backend.is_gpu()) fail("on_host: the tensor is on {}; copy it to a pinned one first", backend.name());
    if (!tensor.is_contiguous()) {
      fail("on_host: a view of shape {} with strides {} is not contiguous; clone it first", tensor.shape,
           tensor.strides);
    }
    const auto work = [function, address = address_of(tensor)](void*) { function(address); };
    dispatch.perform({"on_host", &backend, {{tensor, writes}}, work, true});
    return node::constant(nullptr);
  });
}

}  // namespace transfer
}  // namespace tegula::detail
