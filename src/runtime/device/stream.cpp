#include "runtime/device/stream.hpp"

#include "runtime/device/backend.hpp"
#include "runtime/scheduling/progress.hpp"
#include "runtime/scheduling/workers.hpp"

namespace tegula {
namespace detail {
namespace {

Queue& own_queue(Backend& backend) {
  const SchedulerLock lock;
  Queue* queue = StreamState::take_spare(backend, false);
  if (queue == nullptr) queue = backend.queues.emplace_back(backend.new_queue());
  queue->scheduling.role = SchedulingState::Role::stream;
  return *queue;
}

void leave(Queue& queue) {
  const SchedulerLock lock;
  queue.scheduling.role = SchedulingState::Role::spare;
}

}  // namespace

Stream StreamState::adopt(Queue& queue, Device device, std::shared_ptr<const void> owner) {
  return Stream(std::make_shared<StreamState>(queue, device, std::move(owner)));
}

Queue* StreamState::take_spare(Backend& backend, bool is_borrowed) {
  for (Queue* queue : backend.queues) {
    if (queue->scheduling.role != SchedulingState::Role::spare || queue->is_borrowed() != is_borrowed) continue;
    if (!queue->poll(queue->issued())) continue;
    resolve_finished(*queue);
    const auto& faults = queue->scheduling.faults;
    if (std::all_of(faults.begin(), faults.end(), [](const auto& fault) { return fault->is_reported(); })) return queue;
  }
  return nullptr;
}

StreamState::~StreamState() {
  if (SchedulerLock::is_held_by_this_thread()) {
    workers::post([&queue = queue_] { leave(queue); });
  } else {
    leave(queue_);
  }
}

}  // namespace detail

using namespace detail;

Stream::Stream(Device device)
    : state_(std::make_shared<StreamState>(own_queue(Backend::of(device)), device, nullptr)) {}

Device Stream::device() const { return state_->device(); }

bool Stream::is_idle() const {
  Queue& queue = StreamState::queue_of(*this);
  if (!queue.poll(queue.issued()) || queue.has_others_work()) return false;
  const SchedulerLock lock;
  return queue.scheduling.staging_copies.are_finished();
}

void Stream::synchronize() const {
  InsideStep::refuse_nesting();
  Queue& queue = StreamState::queue_of(*this);
  // An empty step is ordered after whatever the stream's owner has queued.
  if (queue.is_borrowed()) queue.backend().perform({"synchronize", &queue.backend(), {}, [](void*) {}}, {&queue});
  finish_queues({&queue});
}

}  // namespace tegula
