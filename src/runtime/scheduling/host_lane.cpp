#include "runtime/scheduling/host_lane.hpp"

#include <condition_variable>
#include <mutex>
#include <utility>

#include "runtime/scheduling/process.hpp"
#include "runtime/scheduling/workers.hpp"
#include "support/float_environment.hpp"
#include "support/threads.hpp"

namespace tegula::detail {
namespace {

struct HostStep {
  Tickets awaited;
  std::shared_ptr<Verdict> verdict;
  std::function<void()> work;
};

class HostLane final : public Lane {
 public:
  using Lane::Lane;

  bool poll(u64 step) noexcept override { return finished() >= step; }
  void wait(u64 step) noexcept override {
    if (poll(step)) return;
    const FiniteWait wait;
    std::unique_lock lock(queue_->mutex);
    while (finished() < step) {
      queue_->first_awaited = std::min(queue_->first_awaited, step);
      queue_->advanced.wait(lock);
    }
  }
  /// Each step waits for its own tickets.
  void follow(Ticket ticket) override { ticket.lane->watch(ticket.step); }

  /// Another thread may have been changing the queue, so it is not touched again.
  void abandon_steps() override {
    keep_for_ever(std::exchange(queue_, new Queue));
    note_finished(issued());
  }

  /// True if the lane was empty: the caller must then run the step, or have it run.
  bool push(HostStep step) {
    const std::lock_guard lock(queue_->mutex);
    queue_->steps.push_back(std::move(step));
    return queue_->steps.size() == 1;
  }

  void run_front_later() {
    workers::post_step_after(front().awaited, [this] {
      while (run_front()) {
        if (!front().awaited.poll()) return run_front_later();
      }
    });
  }

  void run_front_now() {
    front().awaited.wait();
    if (run_front()) run_front_later();
  }

 private:
  struct Queue {
    std::mutex mutex;
    std::condition_variable advanced;
    u64 first_awaited = UINT64_MAX;  // so that the steps before it wake nobody
    std::deque<HostStep> steps;
  };

  /// Only the thread that is to run it touches it, and a deque does not move its elements.
  HostStep& front() {
    const std::lock_guard lock(queue_->mutex);
    return queue_->steps.front();
  }

  /// True if there are more.
  bool run_front() {
    const Queue* const queue = queue_;
    HostStep& step = front();
    std::exception_ptr error;
    try {
      for (const Ticket ticket : step.awaited) {
        if (!ticket.is_finished()) ticket.lane->throw_if_lost("finish work on the GPU");
      }
      if (!has_failed_cause(*step.verdict)) {
        const InsideStep inside;
        const DefaultFloatEnvironment arithmetic;
        step.work();
      }
    } catch (...) {
      error = std::current_exception();
    }
    if (queue != queue_) return false;  // the step forked, and this is the child
    step.work = nullptr;
    const u64 number = step.verdict->ticket().step;
    {
      const SchedulerLock lock;
      if (error) step.verdict->read_failure = [held = std::move(error)] { return held; };
      step.verdict = nullptr;
    }
    std::unique_lock lock(queue_->mutex);
    queue_->steps.pop_front();
    const bool has_more = !queue_->steps.empty();
    note_finished(number);
    const bool is_awaited = number >= queue_->first_awaited;
    if (is_awaited) queue_->first_awaited = UINT64_MAX;
    lock.unlock();
    if (is_awaited) queue_->advanced.notify_all();
    workers::nudge();
    return has_more;
  }

  static bool has_failed_cause(Verdict& verdict) {
    const SchedulerLock lock;
    return verdict.has_failed_cause();
  }

  Queue* queue_ = new Queue;
};

}  // namespace

Lane* new_host_lane(Backend& backend) { return new HostLane(backend); }

Receipt submit_host_step(Backend& backend, Turn::Kind kind, std::span<const Claim> claims, const Placement& placement,
                         std::function<void()> work) {
  Turn turn(backend, kind, claims, placement);
  auto& lane = static_cast<HostLane&>(turn.lane());
  HostStep step{turn.awaited(), turn.verdict(), std::move(work)};
  Receipt receipt = turn.record();
  const bool is_first = lane.push(std::move(step));
  if (is_first && !placement.runs_inline) lane.run_front_later();
  turn.end();
  if (is_first && placement.runs_inline) lane.run_front_now();
  return receipt;
}

}  // namespace tegula::detail
