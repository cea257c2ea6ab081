// Streams and contexts that belong to other code.
#include "backends/driver/cuda_backend.hpp"
#include "backends/driver/cuda_queue.hpp"
#include "runtime/device/stream.hpp"
#include "support/text.hpp"

namespace tegula::unsafe {

using namespace detail;
using namespace detail::cuda;

Stream borrow_stream(Device device, void* stream, std::shared_ptr<const void> owner) {
  CudaBackend& backend = cuda_backend_of(device, "borrow_stream");
  if (reinterpret_cast<std::uintptr_t>(stream) == stream_per_thread) {
    fail("borrow_stream: the per-thread stream is another on each thread, Tegula's own included; pass a real stream");
  }
  Gpu& gpu = backend.gpu();
  auto* const handle = static_cast<StreamHandle>(stream);
  const ContextScope scope = gpu.enter();
  Context context = nullptr;
  gpu.driver.check(gpu.driver.stream_context(handle, &context), "borrow a stream");
  if (context != gpu.context) {
    fail("borrow_stream: the stream is not of the context of {}; get its device from borrow_context", gpu.name);
  }
  SchedulerLock lock;
  Queue* queue = StreamState::take_spare(backend, true);
  if (queue == nullptr) queue = backend.queues.emplace_back(new CudaQueue(backend, gpu, handle, true));
  static_cast<CudaQueue*>(queue)->set_stream(handle);
  queue->scheduling.role = SchedulingState::Role::stream;
  queue->scheduling.dependencies = {};
  lock.unlock();
  return StreamState::adopt(*queue, device, std::move(owner));
}

Device borrow_context(void* context) { return CudaBackend::of_context(static_cast<Context>(context)).device(); }

}  // namespace tegula::unsafe
