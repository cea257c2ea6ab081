#include "backends/driver/cuda_queue.hpp"

#include <chrono>

#include "support/text.hpp"
#include "support/threads.hpp"

namespace tegula::detail::cuda {

[[gnu::hot]] CudaQueue::RecordedEvent CudaQueue::find_event(u64 step) {
  if (gpu_.driver.is_disconnected) return {};  // a thread that the fork left behind may hold the mutex
  const std::lock_guard lock(mutex_);
  while (!events_.empty() && events_.front().step <= finished()) events_.pop_front();
  const auto found = std::partition_point(events_.begin(), events_.end(),
                                          [&](const RecordedEvent& recorded) { return recorded.step < step; });
  return found != events_.end() && finished() < step ? *found : RecordedEvent();
}

[[gnu::hot]] bool CudaQueue::note_result(Result result, u64 step) {
  if (result == success) {
    note_finished(step);
  } else if (!is_passing(result)) {
    loss_ = result;
  }
  return !is_passing(result);
}

[[gnu::hot]] bool CudaQueue::poll(u64 step) noexcept {
  if (finished() >= step || loss_ != success) return true;
  const RelaxedScope scope = gpu_.enter_relaxed();
  // The driver flushes kernels' printf output on a wait, but not on a query.
  const bool must_flush = gpu_.may_print();
  if (must_flush && !is_borrowed_ && find_event(step).event == nullptr) record_event();
  if (const RecordedEvent recorded = find_event(step); recorded.event != nullptr) {
    const Result result = gpu_.driver.event_query(recorded.event.get());
    return note_result(result == success && must_flush ? gpu_.driver.event_synchronize(recorded.event.get()) : result,
                       recorded.step);
  }
  const u64 tail = issued();
  return finished() >= step || (!is_borrowed_ && note_result(gpu_.driver.stream_query(stream_), tail));
}

[[gnu::hot]] void CudaQueue::wait(u64 step) noexcept {
  using Clock = std::chrono::steady_clock;
  if (finished() >= step) return;
  const RelaxedScope scope = gpu_.enter_relaxed();
  if (is_borrowed_ && find_event(step).event == nullptr) record_event();  // only events tell of its progress
  // Poll first, since recording an event would slow a short wait. Waiting for the whole stream could include work that
  // another thread adds.
  for (const auto end = Clock::now() + std::chrono::microseconds(100); !poll(step);) {
    if (Clock::now() < end) continue;
    const FiniteWait wait;
    if (find_event(step).event == nullptr) record_event();
    if (const RecordedEvent recorded = find_event(step); recorded.event != nullptr) {
      note_result(gpu_.driver.event_synchronize(recorded.event.get()), recorded.step);
    }
  }
}

bool CudaQueue::has_others_work() const {
  const RelaxedScope scope = gpu_.enter_relaxed();
  return is_borrowed_ && gpu_.driver.stream_query(stream_) == error_not_ready;
}

void CudaQueue::record_event() noexcept {
  if (gpu_.driver.is_disconnected) return;
  const std::lock_guard lock(mutex_);
  const u64 tail = issued();
  while (!events_.empty() && events_.front().step <= finished()) events_.pop_front();
  if (finished() >= tail || (!events_.empty() && events_.back().step == tail)) return;
  const ContextScope scope = gpu_.enter();
  Result result = success;
  Event event = gpu_.take_event(result);
  if (result == success) result = gpu_.driver.event_record(event.get(), stream_);
  if (result == success) {
    events_.push_back({tail, std::move(event)});
  } else if (!is_passing(result)) {
    loss_ = result;
  }
}

bool CudaQueue::can_wait_separately(u64 step) {
  const RecordedEvent recorded = find_event(step);
  return recorded.event != nullptr && recorded.step < issued();
}

void CudaQueue::abandon_steps() { loss_ = error_forked; }

void CudaQueue::add_dependency(Fence fence) {
  constexpr std::string_view doing = "order work on the GPU";
  auto& other = static_cast<CudaQueue&>(*fence.queue);
  if (other.find_event(fence.step).event == nullptr) other.record_event();
  other.throw_if_lost(doing);
  const RecordedEvent recorded = other.find_event(fence.step);
  if (fence.is_finished()) return;
  if (recorded.event == nullptr) fail("cannot {}: the driver could not record an event", doing);
  const ContextScope scope = gpu_.enter();
  gpu_.driver.check(gpu_.driver.stream_wait(stream_, recorded.event.get(), 0), doing);
}

}  // namespace tegula::detail::cuda
