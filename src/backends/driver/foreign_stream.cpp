// Runs an operation as if it were one of another library's own calls on its stream.
#include <tegula/detail/interop.hpp>

#include "backends/driver/foreign_capture.hpp"
#include "runtime/operations/dispatch.hpp"
#include "runtime/operations/recorder.hpp"
#include "runtime/operations/run.hpp"
#include "support/text.hpp"

namespace tegula::detail::interop {
namespace {

void throw_known_failure(cuda::CudaBackend& backend) {
  if (const std::exception_ptr error = cuda::take_replay_failure(backend)) std::rethrow_exception(error);
  const SchedulerLock lock;
  for (Queue* queue : backend.queues) {
    if (!queue->is_borrowed()) continue;
    for (auto& open = queue->scheduling.unresolved; !open.empty(); resolve_finished(*queue)) {
      const Fence oldest = open.front()->fence();
      if (!queue->poll(oldest.step) || !oldest.is_finished()) break;
    }
    for (const std::shared_ptr<Fault>& fault : queue->scheduling.faults) {
      if (!fault->is_reported()) fault->report();
    }
  }
}

}  // namespace

Stream recently_borrowed(Device device, void* handle) {
  constexpr std::size_t most = 64;  // the size of PyTorch's pool of streams
  if (reinterpret_cast<std::uintptr_t>(handle) == cuda::stream_per_thread) handle = nullptr;
  static auto* const mutex = new std::mutex;
  static auto* const streams = new std::deque<std::pair<void*, Stream>>;
  const std::lock_guard lock(*mutex);
  for (const auto& [known, stream] : *streams) {
    if (known == handle && stream.device() == device) return stream;
  }
  if (streams->size() == most) streams->pop_back();
  return streams->emplace_front(handle, unsafe::borrow_stream(device, handle)).second;
}

bool is_being_captured(Device device, void* stream) {
  cuda::CudaBackend& backend = cuda::cuda_backend_of(device, "a stream");
  const cuda::ContextScope scope = backend.gpu().enter();
  return backend.is_being_captured(static_cast<cuda::StreamHandle>(stream));
}

void run_on_stream(Device device, void* stream, bool waits, const std::function<NodePtr()>& make) {
  refuse_running_here();
  cuda::CudaBackend& backend = cuda::cuda_backend_of(device, "a stream");
  const cuda::ContextScope scope = backend.gpu().enter();
  auto* const handle = static_cast<cuda::StreamHandle>(stream);
  if (backend.is_being_captured(handle)) {
    if (waits) fail("cannot capture a call that must wait for its work; pass only the capturing library's arrays");
    Recorder recorder;
    record(node::then(node::constant(nullptr), [&](const Box&) { return make(); }), recorder);
    return cuda::join_capture(backend, handle, recorder.finish());
  }
  try {
    throw_known_failure(backend);
  } catch (const Error& error) {
    fail("this call was not run, because an earlier one has failed: {}", error.what());
  }
  const Stream borrowed = recently_borrowed(device, stream);
  const LentStream lent(borrowed);
  waits ? static_cast<void>(sync(make())) : submit_all(make());
}

void synchronize(Device device) {
  cuda::CudaBackend& backend = cuda::cuda_backend_of(device, "synchronize");
  const cuda::Driver& driver = backend.gpu().driver;
  const cuda::ContextScope scope = backend.gpu().enter();
  driver.check(driver.context_synchronize(), "wait for the GPU");
  device.synchronize();
  throw_known_failure(backend);
}

}  // namespace tegula::detail::interop
