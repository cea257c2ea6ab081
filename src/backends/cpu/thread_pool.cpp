#include "backends/cpu/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <thread>

#include "support/float_environment.hpp"

namespace tegula::detail::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<float>;

/// Sharing shorter work costs more than it saves.
constexpr Seconds least_shared_work{20e-6F};
/// Each range starts a new sequence through memory, which takes about this long to reach its speed.
constexpr Seconds shortest_range{2e-6F};
/// A thread stays awake this long, so that the launches of a graph wake nobody.
constexpr Seconds patience{200e-6F};

/// A forked child, as Python's `multiprocessing` makes, has none of the threads, and the pool's lock in any state.
bool is_forked_child = false;

template <class Condition>
void spin_until(Condition condition) {
  for (const auto start = Clock::now(); !condition() && Clock::now() - start < patience;) std::this_thread::yield();
}

/// It is held only for moments, and a thread that slept for it would lose a whole small launch's time.
std::unique_lock<std::mutex> lock_awake(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  spin_until([&] { return lock.try_lock(); });
  if (!lock.owns_lock()) lock.lock();
  return lock;
}

}  // namespace

int usable_processors() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

struct ThreadPool::Job {
  const Work& work;
  i64 count;
  int threads;
  i64 least_range;
  std::atomic<i64> next{0};
  std::atomic<int> helpers{0};

  /// Gives how many items it ran. Ranges shrink towards the end, so that all threads finish together.
  i64 run_a_range() {
    i64 begin = next.load();
    i64 size = 0;
    do {
      size = std::min(count - begin, std::max(divide_up(count - begin, 2 * threads), least_range));
    } while (size > 0 && !next.compare_exchange_weak(begin, begin + size));
    if (size > 0) work(begin, begin + size);
    return size;
  }
};

void ThreadPool::run(i64 count, Pace& pace, const Work& work) {
  [[maybe_unused]] static const int watches_forks = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  if (threads_ == 1 || count == 1 || is_forked_child) return work(0, count);
  const float items = shortest_range.count() / std::max(pace.seconds.load(), 1e-9F);
  Job job{work, count, threads_, std::min(static_cast<i64>(items), count / (4 * threads_))};
  bool is_offered = Seconds(pace.seconds * static_cast<float>(count)) > least_shared_work;
  if (is_offered) offer(job);
  const auto start = Clock::now();
  i64 done = 0;
  while (const i64 size = job.run_a_range()) {
    done += size;
    if (is_offered || done == count || Clock::now() - start < 2 * least_shared_work) continue;
    offer(job);
    is_offered = true;
  }
  if (done > 0) pace.seconds = Seconds(Clock::now() - start).count() / static_cast<float>(done);
  if (is_offered) withdraw(job);
}

void ThreadPool::offer(Job& job) {
  {
    const auto lock = lock_awake(mutex_);
    jobs_.push_back(&job);
    try {
      for (; helpers_ < std::min<i64>(threads_, job.count) - 1; ++helpers_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      // The threads that there are will do the work.
    }
  }
  ++offers_;
  has_job_.notify_all();
}

void ThreadPool::withdraw(Job& job) {
  const auto is_alone = [&] { return job.helpers == 0; };
  spin_until(is_alone);
  auto lock = lock_awake(mutex_);
  std::erase(jobs_, &job);
  has_left_.wait(lock, is_alone);
}

ThreadPool::Job& ThreadPool::join_a_job() {
  Job* found = nullptr;
  const auto find = [&] {
    const auto open = std::find_if(jobs_.begin(), jobs_.end(), [](const Job* job) { return job->next < job->count; });
    found = open != jobs_.end() ? *open : nullptr;
    return found != nullptr;
  };
  auto lock = lock_awake(mutex_);
  while (!find()) {
    const i64 seen = offers_;
    lock.unlock();
    spin_until([&] { return offers_ != seen; });
    lock = lock_awake(mutex_);
    has_job_.wait(lock, [&] { return offers_ != seen || find(); });
  }
  ++found->helpers;
  return *found;
}

void ThreadPool::help() {
  const DefaultFloatEnvironment arithmetic;
  for (;;) {
    Job& job = join_a_job();
    while (job.run_a_range() > 0) continue;
    const auto lock = lock_awake(mutex_);
    if (--job.helpers == 0) has_left_.notify_all();
  }
}

}  // namespace tegula::detail::cpu
