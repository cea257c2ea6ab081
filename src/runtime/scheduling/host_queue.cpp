#include "runtime/scheduling/host_queue.hpp"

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
  Fences awaited;
  std::shared_ptr<Status> status;
  std::function<void()> work;
};

class HostQueue final : public Queue {
 public:
  using Queue::Queue;

  bool poll(u64 step) noexcept override { return finished() >= step; }
  void wait(u64 step) noexcept override {
    if (poll(step)) return;
    const FiniteWait wait;
    std::unique_lock lock(pending_->mutex);
    while (finished() < step) {
      pending_->first_awaited = std::min(pending_->first_awaited, step);
      pending_->advanced.wait(lock);
    }
  }
  /// Each step waits for its own fences.
  void add_dependency(Fence fence) override { fence.queue->watch(fence.step); }

  /// Another thread may have been changing the queue, so it is not touched again.
  void abandon_steps() override {
    leak(std::exchange(pending_, new Pending));
    note_finished(issued());
  }

  /// Returns true if the queue was empty. The caller must then run the step, or have a worker run it.
  bool push(HostStep step) {
    const std::lock_guard lock(pending_->mutex);
    pending_->steps.push_back(std::move(step));
    return pending_->steps.size() == 1;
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
  struct Pending {
    std::mutex mutex;
    std::condition_variable advanced;
    u64 first_awaited = UINT64_MAX;  // earlier steps wake no thread
    std::deque<HostStep> steps;
  };

  /// The reference is safe without the lock: only the thread that runs the step touches it, and a deque does not move
  /// its elements.
  HostStep& front() {
    const std::lock_guard lock(pending_->mutex);
    return pending_->steps.front();
  }

  /// Returns true if more steps are queued.
  bool run_front() {
    const Pending* const pending = pending_;
    HostStep& step = front();
    std::exception_ptr error;
    try {
      for (const Fence fence : step.awaited) {
        if (!fence.is_finished()) fence.queue->throw_if_lost("finish work on the GPU");
      }
      if (!has_failed_cause(*step.status)) {
        const InsideStep inside;
        const DefaultFloatEnvironment arithmetic;
        step.work();
      }
    } catch (...) {
      error = std::current_exception();
    }
    if (pending != pending_) return false;  // the step forked, and this is the child
    step.work = nullptr;
    const u64 number = step.status->fence().step;
    {
      const SchedulerLock lock;
      if (error) step.status->read_failure = [held = std::move(error)] { return held; };
      step.status = nullptr;
    }
    std::unique_lock lock(pending_->mutex);
    pending_->steps.pop_front();
    const bool has_more = !pending_->steps.empty();
    note_finished(number);
    const bool is_awaited = number >= pending_->first_awaited;
    if (is_awaited) pending_->first_awaited = UINT64_MAX;
    lock.unlock();
    if (is_awaited) pending_->advanced.notify_all();
    workers::notify_step_finished();
    return has_more;
  }

  static bool has_failed_cause(Status& status) {
    const SchedulerLock lock;
    return status.has_failed_cause();
  }

  Pending* pending_ = new Pending;
};

}  // namespace

Queue* new_host_queue(Backend& backend) { return new HostQueue(backend); }

StepHandle submit_host_step(Backend& backend, Submission::Kind kind, std::span<const Claim> claims,
                            const Placement& placement, std::function<void()> work) {
  Submission submission(backend, kind, claims, placement);
  auto& queue = static_cast<HostQueue&>(submission.queue());
  HostStep step{submission.awaited(), submission.status(), std::move(work)};
  StepHandle submitted = submission.commit();
  const bool is_first = queue.push(std::move(step));
  if (is_first && !placement.runs_inline) queue.run_front_later();
  submission.end();
  if (is_first && placement.runs_inline) queue.run_front_now();
  return submitted;
}

}  // namespace tegula::detail
