// Importing and exporting tensors through DLPack.
#include <tegula/detail/interop.hpp>
#include <tegula/dlpack.hpp>
#include <thread>

#include "backends/driver/cuda_backend.hpp"
#include "backends/driver/cuda_queue.hpp"
#include "dlpack_v1.hpp"
#include "passes/intervals.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/device/host_backend.hpp"
#include "runtime/device/stream.hpp"
#include "runtime/operations/run.hpp"
#include "runtime/scheduling/workers.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

/// The codes that are given as numbers are newer than Debian 12's header.
constexpr std::array<std::pair<DType, std::uint8_t>, 16> type_codes{{
    {DType::i8, kDLInt},
    {DType::i16, kDLInt},
    {DType::i32, kDLInt},
    {DType::i64, kDLInt},
    {DType::u8, kDLUInt},
    {DType::u16, kDLUInt},
    {DType::u32, kDLUInt},
    {DType::u64, kDLUInt},
    {DType::f16, kDLFloat},
    {DType::f32, kDLFloat},
    {DType::f64, kDLFloat},
    {DType::bf16, kDLBfloat},
    {DType::boolean, 6},  // kDLBool
    {DType::e4m3, 10},    // kDLFloat8_e4m3fn
    {DType::e5m2, 12},    // kDLFloat8_e5m2
    {DType::e8m0, 14},    // kDLFloat8_e8m0fnu
}};

bool is_same_type(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes; }

DLDataType type_of(DType dtype) {
  for (const auto& [known, code] : type_codes) {
    if (known == dtype) return {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  }
  fail("DLPack has no type for {}; reinterpret the tensor", dtype);
}

/// An empty step that accesses the tensor. It orders the stream's earlier and later work with the tensor's other uses.
Operation<> ordering_step(const TensorData& tensor, bool writes, Device device) {
  return unsafe::external("dlpack", device, {{tensor, writes}}, [](void*) {});
}

/// Even a wait for an event would invalidate the owner's capture.
bool is_being_captured(const Stream& stream) {
  const Queue& queue = StreamState::queue_of(stream);
  return queue.is_borrowed() &&
         interop::is_being_captured(stream.device(), static_cast<const cuda::CudaQueue&>(queue).stream());
}

void order_with(const Stream& stream, const TensorData& tensor, bool writes) {
  if (is_being_captured(stream)) fail("DLPack cannot pass a tensor on a stream that is being captured; do so before");
  static_cast<void>(ordering_step(tensor, writes, stream.device()).submit(stream));
}

template <class Managed>
struct Export {
  Managed managed{};
  TensorData tensor;
  bool writes;
  OptionalStream stream;

  static void end(Managed* handle) {
    std::unique_ptr<Export> exported(static_cast<Export*>(handle->manager_ctx));
    if (!exported->stream) return;
    if (!can_run_here()) {
      static_cast<void>(exported.release());
      return workers::post([handle] { end(handle); });
    }
    try {
      if (is_being_captured(*exported->stream)) {
        static_cast<void>(exported.release());
        return workers::post([handle] {
          std::this_thread::sleep_for(std::chrono::milliseconds(10));
          end(handle);
        });
      }
      order_with(*exported->stream, exported->tensor, exported->writes);
    } catch (const Error&) {
      // Nothing can be ordered after the consumer's last use, so the memory must never be reused.
      static_cast<void>(exported.release());
    }
  }
};

template <class Managed>
Managed* lend(const TensorData& tensor, bool writes, const OptionalStream& stream) {
  const DLDataType type = type_of(tensor.dtype);
  DLDevice place{kDLCPU, 0};
  if (tensor.device().is_gpu()) place = {kDLCUDA, cuda::cuda_backend_of(tensor.device(), "to_dlpack").gpu().ordinal};
  if (stream) {
    order_with(*stream, tensor, writes);
  } else {
    ordering_step(tensor, writes, tensor.device()).sync();
  }
  auto* exported = new Export<Managed>{{}, tensor, writes, stream};
  exported->managed.dl_tensor = {address_of(tensor),
                                 place,
                                 tensor.shape.rank(),
                                 type,
                                 const_cast<i64*>(exported->tensor.shape.begin()),
                                 const_cast<i64*>(exported->tensor.strides.begin()),
                                 0};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = &Export<Managed>::end;
  return &exported->managed;
}

Device device_of(DLPackDevice place, const OptionalStream& stream) {
  if (place.is_host()) return stream && !stream->device().is_gpu() ? stream->device() : cpu_backend().device();
  if (!place.is_gpu()) {
    fail("from_dlpack: the tensor's device has type {}, but Tegula takes only the CPU's and CUDA's memory", place.type);
  }
  const bool is_streams = stream && stream->device().is_gpu() &&
                          cuda::cuda_backend_of(stream->device(), "from_dlpack").gpu().ordinal == place.id;
  return is_streams ? stream->device() : Device::cuda(place.id);
}

void require_allocated(Device device, std::byte* first, std::size_t bytes) {
  cuda::Gpu& gpu = cuda::cuda_backend_of(device, "from_dlpack").gpu();
  const cuda::ContextScope scope = gpu.enter();
  std::byte* base = nullptr;
  std::size_t size = 0;
  // Mapped ranges may lie side by side.
  for (std::byte* at = first; at < first + bytes; at = base + size) {
    if (gpu.driver.memory_range(&base, &size, at) != cuda::success) {
      fail("from_dlpack: the tensor's shape and strides reach {} bytes, past the memory that {} has there", bytes,
           gpu.name);
    }
  }
}

DType dtype_in(DLDataType type) {
  constexpr DLDataType packed_fp4{17, 4, 2};  // kDLFloat4_e2m1fn
  if (is_same_type(type, packed_fp4)) return DType::u8;
  for (const auto& [dtype, code] : type_codes) {
    if (is_same_type(type, {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1})) return dtype;
  }
  fail("from_dlpack: the tensor's type (code {}, {} bits, {} lanes) is none that Tegula has", type.code, type.bits,
       type.lanes);
}

TensorData view_as(DType dtype, const DLTensor& given, Device device) {
  if (given.ndim < 0 || given.ndim > max_rank || (given.ndim > 0 && given.shape == nullptr)) {
    fail("from_dlpack: the tensor has rank {}, or no shape; the limit is {}", given.ndim, max_rank);
  }
  const Shape shape(std::span(given.shape, given.ndim));
  const i64 count = checked_size("from_dlpack", shape, dtype);
  Shape strides = row_major_strides(shape);
  i128 span = count > 0 ? 1 : 0;
  for (int axis = 0; axis < given.ndim && count > 0; ++axis) {
    if (given.strides != nullptr && shape[axis] > 1) strides[axis] = given.strides[axis];
    if (strides[axis] < 0)
      fail("from_dlpack: axis {} has a stride of {}; make the tensor contiguous first", axis, strides[axis]);
    span += i128{shape[axis] - 1} * strides[axis];
  }
  if (span * size_of(dtype) > passes::max_tensor_size) fail("from_dlpack: strides {} reach past 2^56 bytes", strides);

  auto* const first = given.data != nullptr ? static_cast<std::byte*>(given.data) + given.byte_offset : nullptr;
  TensorData tensor = TensorData::borrow(device, dtype, first, static_cast<std::size_t>(span), nullptr);
  if (device.is_gpu()) require_allocated(device, first, tensor.buffer->bytes());
  if (DLPackDevice::of(given).type == kDLCUDAHost) tensor.buffer->note_pinned();
  tensor.shape = shape;
  tensor.strides = strides;
  return tensor;
}

template <class Managed>
TensorData take(Managed* managed, DType dtype, const OptionalStream& stream) {
  const DLTensor& given = managed->dl_tensor;
  if (!is_same_type(given.dtype, type_of(dtype))) {
    fail("from_dlpack: the tensor's type (code {}, {} bits, {} lanes) is not {}", given.dtype.code, given.dtype.bits,
         given.dtype.lanes, dtype);
  }
  TensorData tensor = view_as(dtype, given, device_of(DLPackDevice::of(given), stream));
  // Even for a read-only view, the producer may still be writing.
  if (stream) order_with(*stream, tensor, true);
  // Set the deleter last, since the caller keeps the tensor if anything throws.
  tensor.buffer->set_owner(std::shared_ptr<Managed>(managed, [](Managed* last) {
    if (last->deleter != nullptr) last->deleter(last);
  }));
  return tensor;
}

}  // namespace

TensorData interop::view_of(const DLManagedTensor& array, Device device) {
  return view_as(dtype_in(array.dl_tensor.dtype), array.dl_tensor, device);
}

void interop::keep_alive(const TensorData& view, std::shared_ptr<const void> owner) {
  view.buffer->set_owner(std::move(owner));
}

DLManagedTensorVersioned* export_versioned(const TensorData& tensor, bool is_read_only, const OptionalStream& stream) {
  auto* managed = lend<DLManagedTensorVersioned>(tensor, !is_read_only, stream);
  managed->version = {1, 1};
  managed->flags = is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return managed;
}

DLManagedTensor* export_legacy(const TensorData& tensor, const OptionalStream& stream) {
  return lend<DLManagedTensor>(tensor, true, stream);
}

TensorData import_tensor(DLManagedTensorVersioned* managed, DType dtype, bool writes, const OptionalStream& stream) {
  if (managed == nullptr) fail("from_dlpack: the pointer is null");
  const auto [major, minor] = managed->version;
  if (major != 1) fail("from_dlpack: the tensor is of DLPack {}.{}, but Tegula reads version 1", major, minor);
  if (writes && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
    fail("from_dlpack: the tensor is read-only; ask for const elements");
  return take(managed, dtype, stream);
}

TensorData import_tensor(DLManagedTensor* managed, DType dtype, bool, const OptionalStream& stream) {
  if (managed == nullptr) fail("from_dlpack: the pointer is null");
  return take(managed, dtype, stream);
}

}  // namespace tegula::detail
