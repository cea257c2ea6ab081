// Host steps have a pool of their own, so that they never queue behind the continuations that wait for them.
//
// In each pool, one thread at a time polls, and runs what it finds ready itself, so that a loop of co_await crosses no
// threads. Another stands by, and steps in when jobs have held things up for a tick, since they may be blocked on one
// that is queued. The pool passes a fixed size only when it has stopped for so long that they seem to be.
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
/// Beyond one for each core.
constexpr int spare_threads = 8;
/// If no job ends for this long, they are blocked, and not just short of a core or of a lock.
constexpr auto blockage = 100ms;
/// Jobs that wait for a step get longer, though that step may itself be blocked on a queued job.
constexpr auto standstill = 1s;

class Pool;
thread_local const Pool* home_pool = nullptr;

class Pool {
 public:
  explicit Pool(std::mutex& mutex) : mutex_(mutex) {}

  void post(Job job) {
    const std::lock_guard lock(mutex_);
    ready_.push_back(std::move(job));
    summon_for_ready();
  }

  void post_after(const Fences& fences, Job job) {
    const std::lock_guard lock(mutex_);
    if (file({fences, std::move(job)})) return summon_for_ready();
    is_nudged_ = true;
    if (has_poller_) {
      poller_wakes_.notify_one();
    } else if (home_pool != this || !has_standby_) {
      recruit();
    }
  }

  /// It needs the mutex.
  void nudge() {
    is_nudged_ = true;
    ++events_;
    if (has_poller_) poller_wakes_.notify_one();
  }

 private:
  struct Waiter {
    Fences fences;
    Job job;
  };

  /// Files it under its first step that is not over, or else among the ready, and then gives true.
  bool file(Waiter waiter) {
    for (const Fence fence : waiter.fences) {
      if (fence.is_finished()) continue;
      waiting_[fence.queue].emplace(fence.step, std::move(waiter));
      return false;
    }
    ready_.push_back(std::move(waiter.job));
    return true;
  }

  void summon_for_ready() {
    if (has_poller_) poller_wakes_.notify_one();
    if (running_ < most_running_ || !has_standby_) recruit();
  }

  void recruit() {
    if (idle_ > 0) {
      --idle_;
      ++wakes_;
      idle_wake_.notify_one();
    } else if (has_standby_) {
      standby_wakes_.notify_one();
    } else if (!is_starting_ && threads_ < most_running_ + 2) {
      // The two are to poll and to stand by. If they exist, one is awake already, and only waits for a core.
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
    std::fesetenv(FE_DFL_ENV);  // and not that of whichever thread started this one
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

  /// For one tick. If no job could start in it, one more may run at once, until one of those in the way has ended.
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
        finite_waits_ > 0 ? still_ticks_ * tick >= standstill : ticks_since_an_end_ * tick >= blockage;
    if (running_ >= cores_ + spare_threads && !is_stuck) return;
    most_running_ = running_ + 1;
    last_in_the_way_ = started_;
    still_ticks_ = 0;
  }

  void run_one(std::unique_lock<std::mutex>& lock) {
    Job job = std::move(ready_.front());
    ready_.pop_front();
    ++running_;
    const u64 number = ++started_;
    if (!has_standby_ || (!ready_.empty() && running_ < most_running_)) recruit();
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    --running_;
    ticks_since_an_end_ = 0;
    if (number <= last_in_the_way_) most_running_ = std::max(cores_, most_running_ - 1);
  }

  /// Until some job is ready.
  void poll(std::unique_lock<std::mutex>& lock) {
    has_poller_ = true;
    const Clock::time_point start = Clock::now();
    std::vector<Fence> fronts;
    while (ready_.empty()) {
      fronts.clear();
      for (const auto& [queue, waiters] : waiting_) fronts.push_back({queue, waiters.begin()->first});
      const bool has_gpu =
          std::any_of(fronts.begin(), fronts.end(), [](Fence t) { return t.queue->backend().is_gpu(); });
      is_nudged_ = false;
      lock.unlock();
      std::erase_if(fronts, [](Fence fence) { return !fence.queue->poll(fence.step); });
      lock.lock();
      for (const Fence over : fronts) release(over);
      if (!fronts.empty() || is_nudged_ || !ready_.empty()) continue;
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
      file({others, std::move(waiter.job)});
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
  int wakes_ = 0;  // of idle threads, not yet taken up
  u64 started_ = 0;
  u64 started_at_tick_ = 0;
  u64 last_in_the_way_ = 0;  // the last job that had started when the pool last grew
  u64 events_ = 0;           // host steps that have finished
  bool is_starting_ = false;
  bool has_poller_ = false;
  bool has_standby_ = false;
  bool is_nudged_ = false;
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

void nudge() {
  Pools& both = *pools();
  const std::lock_guard lock(both.mutex);
  both.steps.nudge();
  both.continuations.nudge();
}

bool is_this_thread() { return home_pool != nullptr; }

void start_afresh() { keep_for_ever(std::exchange(pools(), new Pools)); }

}  // namespace tegula::detail::workers
