// DLPack in and out.
#include <tegula/detail/interop.hpp>
#include <tegula/dlpack.hpp>
#include <thread>

#include "backends/driver/cuda_backend.hpp"
#include "backends/driver/cuda_queue.hpp"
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

using namespace dlpack;

constexpr std::array<std::pair<DType, std::uint8_t>, 16> type_codes{{
    {DType::i8, 0},
    {DType::i16, 0},
    {DType::i32, 0},
    {DType::i64, 0},
    {DType::u8, 1},
    {DType::u16, 1},
    {DType::u32, 1},
    {DType::u64, 1},
    {DType::f16, 2},
    {DType::f32, 2},
    {DType::f64, 2},
    {DType::bf16, 4},
    {DType::boolean, 6},
    {DType::e4m3, 10},
    {DType::e5m2, 12},
    {DType::e8m0, 14},
}};

DataType type_of(DType dtype) {
  for (const auto& [known, code] : type_codes) {
    if (known == dtype) return {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  }
  fail("DLPack has no type for {}; reinterpret the tensor", dtype);
}

/// An empty step that claims the tensor, so that what the stream does next, or did before, is ordered with its uses.
Operation<> meeting(const TensorData& tensor, bool writes, Device device) {
  return unsafe::external("dlpack", device, {{tensor, writes}}, [](void*) {});
}

/// Even a wait for an event would ruin its owner's capture.
bool is_being_captured(const Stream& stream) {
  const Queue& queue = StreamState::queue_of(stream);
  return queue.is_borrowed() &&
         interop::is_being_captured(stream.device(), static_cast<const cuda::CudaQueue&>(queue).stream());
}

void meet_on(const Stream& stream, const TensorData& tensor, bool writes) {
  if (is_being_captured(stream)) fail("DLPack cannot pass a tensor on a stream that is being captured; do so before");
  static_cast<void>(meeting(tensor, writes, stream.device()).submit(stream));
}

template <class Managed>
struct Loan {
  Managed managed{};
  TensorData tensor;
  bool writes;
  OptionalStream stream;

  static void end(typename Managed::Handle* handle) {
    std::unique_ptr<Loan> loan(static_cast<Loan*>(reinterpret_cast<Managed*>(handle)->context));
    if (!loan->stream) return;
    if (!can_run_here()) {
      static_cast<void>(loan.release());
      return workers::post([handle] { end(handle); });
    }
    try {
      if (is_being_captured(*loan->stream)) {
        static_cast<void>(loan.release());
        return workers::post([handle] {
          std::this_thread::sleep_for(std::chrono::milliseconds(10));
          end(handle);
        });
      }
      meet_on(*loan->stream, loan->tensor, loan->writes);
    } catch (const Error&) {
      // The consumer's last use cannot be followed, so the memory must never be reused.
      static_cast<void>(loan.release());
    }
  }
};

template <class Managed>
Managed* lend(const TensorData& tensor, bool writes, const OptionalStream& stream) {
  const DataType type = type_of(tensor.dtype);
  Place place{dlpack::cpu, 0};
  if (tensor.device().is_gpu())
    place = {cuda_device, cuda::cuda_backend_of(tensor.device(), "to_dlpack").gpu().ordinal};
  if (stream) {
    meet_on(*stream, tensor, writes);
  } else {
    meeting(tensor, writes, tensor.device()).sync();
  }
  auto* loan = new Loan<Managed>{{}, tensor, writes, stream};
  loan->managed.tensor = {address_of(tensor),
                          place,
                          tensor.shape.rank(),
                          type,
                          const_cast<i64*>(loan->tensor.shape.begin()),
                          const_cast<i64*>(loan->tensor.strides.begin()),
                          0};
  loan->managed.context = loan;
  loan->managed.deleter = &Loan<Managed>::end;
  return &loan->managed;
}

Device device_of(Place place, const OptionalStream& stream) {
  if (place.type == dlpack::cpu || place.type == cuda_host)
    return stream && !stream->device().is_gpu() ? stream->device() : cpu_backend().device();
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

DType dtype_in(DataType type) {
  constexpr DataType packed_fp4{17, 4, 2};
  if (type == packed_fp4) return DType::u8;
  for (const auto& [dtype, code] : type_codes) {
    if (type == DataType{code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1}) return dtype;
  }
  fail("from_dlpack: the tensor's type (code {}, {} bits, {} queues) is none that Tegula has", type.code, type.bits,
       type.lanes);
}

TensorData view_as(DType dtype, const Description& given, Device device) {
  if (given.rank < 0 || given.rank > max_rank || (given.rank > 0 && given.shape == nullptr)) {
    fail("from_dlpack: the tensor has rank {}, or no shape; the limit is {}", given.rank, max_rank);
  }
  const Shape shape(std::span(given.shape, given.rank));
  const i64 count = checked_size("from_dlpack", shape, dtype);
  Shape strides = row_major_strides(shape);
  i128 span = count > 0 ? 1 : 0;
  for (int axis = 0; axis < given.rank && count > 0; ++axis) {
    if (given.strides != nullptr && shape[axis] > 1) strides[axis] = given.strides[axis];
    if (strides[axis] < 0)
      fail("from_dlpack: axis {} has a stride of {}; make the tensor contiguous first", axis, strides[axis]);
    span += i128{shape[axis] - 1} * strides[axis];
  }
  if (span * size_of(dtype) > passes::max_tensor_size) fail("from_dlpack: strides {} reach past 2^56 bytes", strides);

  auto* const first = given.data != nullptr ? static_cast<std::byte*>(given.data) + given.byte_offset : nullptr;
  TensorData tensor = TensorData::borrow(device, dtype, first, static_cast<std::size_t>(span), nullptr);
  if (device.is_gpu()) require_allocated(device, first, tensor.buffer->bytes());
  if (given.place.type == cuda_host) tensor.buffer->note_pinned();
  tensor.shape = shape;
  tensor.strides = strides;
  return tensor;
}

template <class Managed>
TensorData take(Managed* managed, DType dtype, const OptionalStream& stream) {
  const Description& given = managed->tensor;
  if (given.type != type_of(dtype)) {
    fail("from_dlpack: the tensor's type (code {}, {} bits, {} queues) is not {}", given.type.code, given.type.bits,
         given.type.lanes, dtype);
  }
  TensorData tensor = view_as(dtype, given, device_of(given.place, stream));
  // Even for a read-only view, the producer may still be writing.
  if (stream) meet_on(*stream, tensor, true);
  // The deleter is armed last, since the caller keeps the tensor if anything throws.
  tensor.buffer->set_owner(std::shared_ptr<Managed>(managed, [](Managed* last) {
    if (last->deleter != nullptr) last->deleter(reinterpret_cast<typename Managed::Handle*>(last));
  }));
  return tensor;
}

}  // namespace

TensorData interop::view_of(const Description& description, Device device) {
  return view_as(dtype_in(description.type), description, device);
}

void interop::keep_alive(const TensorData& view, std::shared_ptr<const void> owner) {
  view.buffer->set_owner(std::move(owner));
}

DLManagedTensorVersioned* export_versioned(const TensorData& tensor, bool is_read_only, const OptionalStream& stream) {
  Versioned* managed = lend<Versioned>(tensor, !is_read_only, stream);
  managed->major = 1;
  managed->minor = 1;
  managed->flags = is_read_only ? read_only : 0;
  return reinterpret_cast<DLManagedTensorVersioned*>(managed);
}

DLManagedTensor* export_legacy(const TensorData& tensor, const OptionalStream& stream) {
  return reinterpret_cast<DLManagedTensor*>(lend<Legacy>(tensor, true, stream));
}

TensorData import_tensor(DLManagedTensorVersioned* given, DType dtype, bool writes, const OptionalStream& stream) {
  auto* managed = reinterpret_cast<Versioned*>(given);
  if (managed == nullptr) fail("from_dlpack: the pointer is null");
  if (managed->major != 1)
    fail("from_dlpack: the tensor is of DLPack {}.{}, but Tegula reads version 1", managed->major, managed->minor);
  if (writes && (managed->flags & read_only) != 0) fail("from_dlpack: the tensor is read-only; ask for const elements");
  return take(managed, dtype, stream);
}

TensorData import_tensor(DLManagedTensor* given, DType dtype, bool, const OptionalStream& stream) {
  if (given == nullptr) fail("from_dlpack: the pointer is null");
  return take(reinterpret_cast<Legacy*>(given), dtype, stream);
}

}  // namespace tegula::detail
