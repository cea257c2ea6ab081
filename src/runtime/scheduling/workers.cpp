// Host steps have their own pool, so that they never queue behind the continuations that wait for them.
//
// In each pool, one thread at a time polls fences. It runs the jobs that become ready itself, so a loop of co_await
// stays on one thread. A standby thread steps in if no job could start for a tick, since the running jobs may be
// blocked on a queued one. The pool grows past a fixed size only after a stall long enough to suggest a deadlock.
#include "runtime/scheduling/workers.hpp"

#include <cfenv>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/device/backend.hpp"
#include "runtime/scheduling/process.hpp"
#include "support/threads.hpp"

namespace tegula::detail::workers {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto spin_time = 200us;
constexpr auto tick = 1ms;
/// The threads that a pool may add to one for each core, without a stall.
constexpr int spare_threads = 8;
/// If no job ends for this long, the jobs are taken to be blocked, and not just waiting for a core or a lock.
constexpr auto blocked_after = 100ms;
/// The limit is longer while jobs wait for a step, though that step may itself be blocked on a queued job.
constexpr auto stalled_after = 1s;

class Pool;
thread_local const Pool* home_pool = nullptr;

class Pool {
 public:
  explicit Pool(std::mutex& mutex) : mutex_(mutex) {}

  void post(Job job) {
    const std::lock_guard lock(mutex_);
    ready_.push_back(std::move(job));
    wake_for_ready_jobs();
  }

  void post_after(const Fences& fences, Job job) {
    const std::lock_guard lock(mutex_);
    if (enqueue({fences, std::move(job)})) return wake_for_ready_jobs();
    is_notified_ = true;
    if (has_poller_) {
      poller_wakes_.notify_one();
    } else if (home_pool != this || !has_standby_) {
      wake_or_start_thread();
    }
  }

  /// It needs the mutex.
  void notify_step_finished() {
    is_notified_ = true;
    ++events_;
    if (has_poller_) poller_wakes_.notify_one();
  }

 private:
  struct Waiter {
    Fences fences;
    Job job;
  };

  /// Files the waiter under its first unfinished fence. With none, makes its job ready and returns true.
  bool enqueue(Waiter waiter) {
    for (const Fence fence : waiter.fences) {
      if (fence.is_finished()) continue;
      waiting_[fence.queue].emplace(fence.step, std::move(waiter));
      return false;
    }
    ready_.push_back(std::move(waiter.job));
    return true;
  }

  void wake_for_ready_jobs() {
    if (has_poller_) poller_wakes_.notify_one();
    if (running_ < most_running_ || !has_standby_) wake_or_start_thread();
  }

  void wake_or_start_thread() {
    if (idle_ > 0) {
      --idle_;
      ++wakes_;
      idle_wake_.notify_one();
    } else if (has_standby_) {
      standby_wakes_.notify_one();
    } else if (!is_starting_ && threads_ < most_running_ + 2) {
      // The two extra threads are the poller and the standby. If they exist, one is awake and only waits for a core.
      try {
        std::thread([this] { work(); }).detach();
        ++threads_;
        is_starting_ = true;
      } catch (const std::system_error&) {
        if (threads_ == 0) throw;
      }
    }
  }

  [[noreturn]] void work() {
    home_pool = this;
    FiniteWait::count = &finite_waits_;
    std::fesetenv(FE_DFL_ENV);  // do not inherit the environment of the thread that started this one
    std::unique_lock lock(mutex_);
    is_starting_ = false;
    for (;;) {
      if (!ready_.empty() && running_ < most_running_) {
        run_one(lock);
      } else if (!waiting_.empty() && !has_poller_ && ready_.empty()) {
        poll(lock);
      } else if (!has_standby_ && (running_ > 0 || started_ != started_at_tick_)) {
        stand_by(lock);
      } else {
        ++idle_;
        idle_wake_.wait(lock, [&] { return wakes_ > 0; });
        --wakes_;
      }
    }
  }

  /// Waits for one tick. If no job could start meanwhile, raises the limit of running jobs until an earlier one has
  /// ended.
  void stand_by(std::unique_lock<std::mutex>& lock) {
    has_standby_ = true;
    started_at_tick_ = started_;
    const u64 events = events_;
    const bool is_held_up = standby_wakes_.wait_for(lock, tick) == std::cv_status::timeout &&
                            started_ == started_at_tick_ && !ready_.empty() && running_ >= most_running_;
    has_standby_ = false;
    still_ticks_ = is_held_up && events == events_ ? still_ticks_ + 1 : 0;
    if (!is_held_up) return;
    ++ticks_since_an_end_;
    const bool is_stuck =
        finite_waits_ > 0 ? still_ticks_ * tick >= stalled_after : ticks_since_an_end_ * tick >= blocked_after;
    if (running_ >= cores_ + spare_threads && !is_stuck) return;
    most_running_ = running_ + 1;
    last_started_at_growth_ = started_;
    still_ticks_ = 0;
  }

  void run_one(std::unique_lock<std::mutex>& lock) {
    Job job = std::move(ready_.front());
    ready_.pop_front();
    ++running_;
    const u64 number = ++started_;
    if (!has_standby_ || (!ready_.empty() && running_ < most_running_)) wake_or_start_thread();
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    --running_;
    ticks_since_an_end_ = 0;
    if (number <= last_started_at_growth_) most_running_ = std::max(cores_, most_running_ - 1);
  }

  /// Polls until some job is ready.
  void poll(std::unique_lock<std::mutex>& lock) {
    has_poller_ = true;
    const Clock::time_point start = Clock::now();
    std::vector<Fence> fronts;
    while (ready_.empty()) {
      fronts.clear();
      for (const auto& [queue, waiters] : waiting_) fronts.push_back({queue, waiters.begin()->first});
      const bool has_gpu =
          std::any_of(fronts.begin(), fronts.end(), [](Fence t) { return t.queue->backend().is_gpu(); });
      is_notified_ = false;
      lock.unlock();
      std::erase_if(fronts, [](Fence fence) { return !fence.queue->poll(fence.step); });
      lock.lock();
      for (const Fence over : fronts) release(over);
      if (!fronts.empty() || is_notified_ || !ready_.empty()) continue;
      const Clock::duration waited = Clock::now() - start;
      if (!has_gpu) {
        poller_wakes_.wait(lock);
      } else if (waited > spin_time) {
        poller_wakes_.wait_for(lock, std::min<Clock::duration>(waited / 8, tick));
      }
    }
    has_poller_ = false;
  }

  void release(Fence over) {
    auto& waiters = waiting_.at(over.queue);
    const u64 last = std::max(over.step, over.queue->finished());
    while (!waiters.empty() && waiters.begin()->first <= last) {
      Waiter waiter = std::move(waiters.extract(waiters.begin()).mapped());
      // A lost step is over without having finished.
      Fences others;
      for (const Fence fence : waiter.fences) {
        if (fence.queue != over.queue) others.add(fence);
      }
      enqueue({others, std::move(waiter.job)});
    }
    if (waiters.empty()) waiting_.erase(over.queue);
  }

  const int cores_ = std::max(2, static_cast<int>(std::thread::hardware_concurrency()));
  std::mutex& mutex_;
  std::condition_variable idle_wake_;
  std::condition_variable standby_wakes_;
  std::condition_variable poller_wakes_;
  std::deque<Job> ready_;
  std::map<Queue*, std::multimap<u64, Waiter>> waiting_;
  int threads_ = 0;
  int running_ = 0;
  int most_running_ = cores_;
  std::atomic<int> finite_waits_{0};
  int still_ticks_ = 0;
  int ticks_since_an_end_ = 0;
  int idle_ = 0;
  int wakes_ = 0;  // wake-ups that idle threads have yet to consume
  u64 started_ = 0;
  u64 started_at_tick_ = 0;
  u64 last_started_at_growth_ = 0;  // the last job that had started when the pool last grew
  u64 events_ = 0;                  // host steps that have finished
  bool is_starting_ = false;
  bool has_poller_ = false;
  bool has_standby_ = false;
  bool is_notified_ = false;
};

struct Pools {
  std::mutex mutex;  // one for both, since every host step nudges both
  Pool steps{mutex};
  Pool continuations{mutex};
};

/// They are never destroyed, since their threads never end.
Pools*& pools() {
  static auto* instance = new Pools;
  return instance;
}

}  // namespace

void post(Job job) { pools()->continuations.post(std::move(job)); }
void post_after(const Fences& fences, Job job) { pools()->continuations.post_after(fences, std::move(job)); }
void post_step_after(const Fences& fences, Job job) { pools()->steps.post_after(fences, std::move(job)); }

void notify_step_finished() {
  Pools& both = *pools();
  const std::lock_guard lock(both.mutex);
  both.steps.notify_step_finished();
  both.continuations.notify_step_finished();
}

bool is_this_thread() { return home_pool != nullptr; }

void reset_after_fork() { leak(std::exchange(pools(), new Pools)); }

}  // namespace tegula::detail::workers
