#include "backends/driver/cuda_queue.hpp"

#include <chrono>

#include "support/text.hpp"
#include "support/threads.hpp"

namespace tegula::detail::cuda {

CudaQueue::Mark CudaQueue::find_mark(u64 step) {
  if (gpu_.driver.is_disconnected) return {};  // a thread that the fork left behind may hold the mutex
  const std::lock_guard lock(mutex_);
  while (!marks_.empty() && marks_.front().step <= finished()) marks_.pop_front();
  const auto found =
      std::partition_point(marks_.begin(), marks_.end(), [&](const Mark& mark) { return mark.step < step; });
  return found != marks_.end() && finished() < step ? *found : Mark();
}

bool CudaQueue::learn(Result result, u64 step) {
  if (result == success) {
    note_finished(step);
  } else if (!is_passing(result)) {
    loss_ = result;
  }
  return !is_passing(result);
}

bool CudaQueue::poll(u64 step) noexcept {
  if (finished() >= step || loss_ != success) return true;
  const RelaxedScope scope = gpu_.enter_relaxed();
  // The driver writes what kernels have printed when it is asked to wait, but not when it is only queried.
  const bool must_flush = gpu_.may_print();
  if (must_flush && !is_borrowed_ && find_mark(step).event == nullptr) mark();
  if (const Mark mark = find_mark(step); mark.event != nullptr) {
    const Result result = gpu_.driver.event_query(mark.event.get());
    return learn(result == success && must_flush ? gpu_.driver.event_synchronize(mark.event.get()) : result, mark.step);
  }
  const u64 tail = issued();
  return finished() >= step || (!is_borrowed_ && learn(gpu_.driver.stream_query(stream_), tail));
}

void CudaQueue::wait(u64 step) noexcept {
  using Clock = std::chrono::steady_clock;
  if (finished() >= step) return;
  const RelaxedScope scope = gpu_.enter_relaxed();
  // Waiting for the whole stream could take in work that another thread adds, and an event would slow a short wait.
  for (const auto end = Clock::now() + std::chrono::microseconds(100); !poll(step);) {
    if (Clock::now() < end) continue;
    const FiniteWait wait;
    if (find_mark(step).event == nullptr) mark();
    if (const Mark mark = find_mark(step); mark.event != nullptr) {
      learn(gpu_.driver.event_synchronize(mark.event.get()), mark.step);
    }
  }
}

bool CudaQueue::has_others_work() const {
  const RelaxedScope scope = gpu_.enter_relaxed();
  return is_borrowed_ && gpu_.driver.stream_query(stream_) == error_not_ready;
}

void CudaQueue::mark() noexcept {
  if (gpu_.driver.is_disconnected) return;
  const std::lock_guard lock(mutex_);
  const u64 tail = issued();
  while (!marks_.empty() && marks_.front().step <= finished()) marks_.pop_front();
  if (finished() >= tail || (!marks_.empty() && marks_.back().step == tail)) return;
  const ContextScope scope = gpu_.enter();
  Result result = success;
  Event event = gpu_.take_event(result);
  if (result == success) result = gpu_.driver.event_record(event.get(), stream_);
  if (result == success) {
    marks_.push_back({tail, std::move(event)});
  } else if (!is_passing(result)) {
    loss_ = result;
  }
}

bool CudaQueue::is_apart_from_tail(u64 step) {
  const Mark mark = find_mark(step);
  return mark.event != nullptr && mark.step < issued();
}

void CudaQueue::abandon_steps() { loss_ = error_forked; }

void CudaQueue::follow(Fence fence) {
  constexpr std::string_view doing = "order work on the GPU";
  auto& other = static_cast<CudaQueue&>(*fence.queue);
  if (other.find_mark(fence.step).event == nullptr) other.mark();
  other.throw_if_lost(doing);
  const Mark mark = other.find_mark(fence.step);
  if (fence.is_finished()) return;
  if (mark.event == nullptr) fail("cannot {}: the driver could not record an event", doing);
  const ContextScope scope = gpu_.enter();
  gpu_.driver.check(gpu_.driver.stream_wait(stream_, mark.event.get(), 0), doing);
}

}  // namespace tegula::detail::cuda
