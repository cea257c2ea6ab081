#include "runtime/operations/dispatch.hpp"

#include <utility>

#include "runtime/device/backend.hpp"
#include "runtime/device/stream.hpp"
#include "runtime/launch/segments.hpp"
#include "runtime/operations/node.hpp"
#include "runtime/operations/outcome.hpp"
#include "runtime/operations/recorder.hpp"
#include "runtime/operations/run.hpp"
#include "runtime/scheduling/lock.hpp"
#include "support/text.hpp"

namespace tegula {
namespace detail {
namespace {

thread_local Queue* default_queue = nullptr;

Queue* queue_for(const Backend& backend, std::span<const Stream> streams) {
  for (const Stream& stream : streams) {
    Queue& queue = StreamState::queue_of(stream);
    if (&queue.backend() == &backend) return &queue;
  }
  return default_queue != nullptr && &default_queue->backend() == &backend ? default_queue : nullptr;
}

/// The driver leaves the host's caches cold, so each function that a launch calls is marked hot, which packs them into
/// a few pages.
[[gnu::hot]] StepHandle start(const Launch& launch, std::span<const Stream> streams, bool runs_inline) {
  refuse_running_here();
  const BoundLaunch bound(launch);
  if (bound.prepared().programs == 0) return {};
  Backend& backend = *bound.prepared().backend;
  return backend.launch(launch, bound, {.queue = queue_for(backend, streams), .runs_inline = runs_inline});
}

[[gnu::hot]] void run_and_wait(const Launch& launch, std::span<const Stream> streams) {
  StepHandle submitted = start(launch, streams, true);
  const Fence fence = submitted.fence;
  if (fence.queue == nullptr) return;
  fence.queue->watch(fence.step);
  fence.queue->wait(fence.step);
  if (!fence.is_finished())
    fence.queue->throw_if_lost("finish kernel " + quote(LaunchAccess::kernel(launch).signature().name));
  if (submitted.taint.status == nullptr) return;
  Progress progress;
  progress.add(std::move(submitted));
  progress.finish();
}

}  // namespace

LentStream::LentStream(const Stream& stream) : outer_(std::exchange(default_queue, &StreamState::queue_of(stream))) {
  const SchedulerLock lock;
  ++default_queue->scheduling.loans;
  // The owner's work may be writing any input, so the first kernel waits for it in the ordinary way.
  default_queue->scheduling.chain_start = default_queue->issued() + 1;
}

LentStream::~LentStream() {
  const SchedulerLock lock;
  --default_queue->scheduling.loans;
  std::exchange(default_queue, outer_)->record_event();
}

Placement Dispatch::place(Backend& backend) const {
  return {queue_for(backend, streams), std::exchange(starts_branch, false), runs_inline};
}

bool Dispatch::has_stream_on(const Backend& backend) const { return queue_for(backend, streams) != nullptr; }

void Dispatch::launch(const Launch& launch) const {
  if (recorder != nullptr) return recorder->add(launch);
  const BoundLaunch bound(launch);
  if (bound.prepared().programs == 0) return;
  Backend& backend = *bound.prepared().backend;
  progress.add(backend.launch(launch, bound, place(backend)));
}

Fence Dispatch::perform(const Task& task) const {
  if (recorder != nullptr) {
    recorder->add(task);
    return {};
  }
  StepHandle submitted = task.backend->perform(task, place(*task.backend));
  const Fence fence = submitted.fence;
  progress.add(std::move(submitted));
  return fence;
}

Operation<> operation_of(Task task) {
  return Operation<>(node::action([task = std::move(task)](const Dispatch& dispatch) {
    dispatch.perform(task);
    return node::constant(nullptr);
  }));
}

}  // namespace detail

using namespace detail;

NodePtr node_of(const Launch& launch) {
  if (launch.settings_.lacks_segment_table) return node_of(with_segment_table(launch));
  return node::action([launch](const Dispatch& dispatch) {
    dispatch.launch(launch);
    return node::constant(nullptr);
  });
}

[[gnu::hot]] void Launch::sync() const { settings_.lacks_segment_table ? Composable::sync() : run_and_wait(*this, {}); }
[[gnu::hot]] void Launch::sync(const Stream& stream) const {
  settings_.lacks_segment_table ? Composable::sync(stream) : run_and_wait(*this, {&stream, 1});
}
[[gnu::hot]] Future<> Launch::submit() const {
  if (settings_.lacks_segment_table) return Composable::submit();
  return Future<>(std::make_shared<Outcome>(start(*this, {}, false)));
}
[[gnu::hot]] Future<> Launch::submit(const Stream& stream) const {
  if (settings_.lacks_segment_table) return Composable::submit(stream);
  return Future<>(std::make_shared<Outcome>(start(*this, {&stream, 1}, false)));
}

}  // namespace tegula
