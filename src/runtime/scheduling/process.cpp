#include "runtime/scheduling/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <tegula/error.hpp>
#include <thread>
#include <utility>

#include "runtime/device/backend.hpp"
#include "runtime/scheduling/scheduler.hpp"
#include "runtime/scheduling/workers.hpp"
#include "support/threads.hpp"

namespace tegula::detail {
namespace {

/// Work may be endless, or be blocked on a thread that has ended.
constexpr std::chrono::seconds longest_wait_at_exit{10};
constexpr std::size_t most_failures_printed = 16;

std::atomic<int> pending_runs{0};
std::atomic<bool> is_exiting{false};

/// Null if this thread forks inside `external`, where it already holds the lock. Such a child can only exec or exit.
thread_local SchedulerLock* lock_across_fork = nullptr;

void before_fork() {
  if (SchedulerLock::is_held_by_this_thread()) return;
  MemoryPool::lock_all();
  lock_across_fork = new SchedulerLock;
}

void abandon_work_in_flight() {
  workers::reset_after_fork();
  pending_runs = 0;
  for (Queue* queue : all_queues()) {
    for (const std::shared_ptr<Status>& status : queue->scheduling.unresolved) {
      // A GPU's record of a failure is in memory that a child must not touch.
      if (status->fence().is_finished() && !queue->backend().is_gpu()) continue;
      leak(new auto(std::exchange(status->read_failure, abandoned_at_fork)));
    }
    queue->abandon_steps();
  }
  // Those steps' outputs stay tainted, but only the parent reports unread failures.
  for (Queue* queue : all_queues()) {
    for (const std::shared_ptr<Status>& status : std::exchange(queue->scheduling.unresolved, {})) status->fault(0);
  }
  for (Queue* queue : all_queues()) leak(new auto(std::exchange(queue->scheduling.faults, {})));
}

template <bool IsChild>
void after_fork() {
  if (lock_across_fork == nullptr) return;
  if (IsChild) abandon_work_in_flight();
  delete std::exchange(lock_across_fork, nullptr);
  MemoryPool::unlock_all(IsChild);
}

/// Returns false if time ran out. It does not wait for a queue whose steps cannot fail.
bool finish_work_in_flight() {
  const auto deadline = std::chrono::steady_clock::now() + longest_wait_at_exit;
  const auto in_time = [&](const auto& is_done) {
    for (; !is_done(); std::this_thread::sleep_for(std::chrono::microseconds(200))) {
      if (std::chrono::steady_clock::now() > deadline) return false;
    }
    return true;
  };
  if (!in_time([] { return pending_runs <= 0; })) return false;
  Fences may_fail;
  SchedulerLock lock;
  for (const Queue* queue : all_queues()) {
    if (!queue->scheduling.unresolved.empty()) may_fail.add(queue->scheduling.unresolved.back()->fence());
  }
  lock.unlock();
  return in_time([&] { return may_fail.poll(); });
}

void wait_before_exit() {
  // A step or a continuation that calls exit would wait for itself.
  if (InsideStep::is_active() || SchedulerLock::is_held_by_this_thread() || workers::is_this_thread()) return;
  if (is_exiting.exchange(true) || finish_work_in_flight()) return;
  std::fprintf(stderr, "tegula: exiting with work unfinished after %d s; its failures, if any, are not known\n",
               static_cast<int>(longest_wait_at_exit.count()));
}

/// Waits from a thread_local's destructor. That runs before those of static objects, such as kernels that the work may
/// still launch.
struct MainThreadsExit {
  MainThreadsExit() = default;
  MainThreadsExit(const MainThreadsExit&) = delete;
  MainThreadsExit& operator=(const MainThreadsExit&) = delete;
  ~MainThreadsExit() { wait_before_exit(); }
};

[[maybe_unused]] const bool watches_main_thread = [] {
  if (gettid() != getpid()) return false;
  thread_local const MainThreadsExit watcher;
  return true;
}();

void report_unread_failures() {
  if (SchedulerLock::is_held_by_this_thread()) return;
  wait_before_exit();
  std::vector<std::string> messages;
  const SchedulerLock lock;
  for (Queue* queue : all_queues()) resolve_finished(*queue);
  for (Queue* queue : all_queues()) {
    for (const std::shared_ptr<Fault>& fault : queue->scheduling.faults) {
      if (!fault->is_reported() && !std::exchange(fault->is_printed, true))
        messages.push_back(message_of(fault->error));
    }
  }
  for (std::size_t index = 0; index < std::min(messages.size(), most_failures_printed); ++index)
    std::fprintf(stderr, "tegula: work failed, and nothing read its result: %s\n", messages[index].c_str());
  if (messages.size() > most_failures_printed)
    std::fprintf(stderr, "tegula: %zu more failures were not read\n", messages.size() - most_failures_printed);
}

}  // namespace

void watch_forks() {
  fork_generation();  // registers its handlers first, so that its mutex is taken last
  [[maybe_unused]] static const int is_watching = pthread_atfork(before_fork, after_fork<false>, after_fork<true>);
}

std::exception_ptr abandoned_at_fork() {
  return std::make_exception_ptr(
      Error("this work was unfinished when fork made this process, and only the parent goes on with it; wait for it "
            "before the fork"));
}

void leak(const void* object) {
  static auto* const kept = new std::vector<const void*>;
  kept->push_back(object);
}

void report_failures_at_exit() { std::atexit(report_unread_failures); }

/// Runs that begin during the exit are not waited for, or a coroutine's endless loop would hold it up.
PendingRun::PendingRun() : is_counted_(!is_exiting) {
  if (is_counted_) ++pending_runs;
}

PendingRun::~PendingRun() {
  if (is_counted_) --pending_runs;
}

}  // namespace tegula::detail
