#include "runtime/scheduling/lock.hpp"

#include <mutex>

#include "support/text.hpp"

namespace tegula::detail {
namespace {

constinit std::mutex scheduler_mutex;
thread_local bool holds_lock = false;
thread_local int step_depth = 0;

}  // namespace

InsideStep::InsideStep() { ++step_depth; }
InsideStep::~InsideStep() { --step_depth; }

bool InsideStep::is_active() { return step_depth > 0; }

void InsideStep::refuse_nesting() {
  if (step_depth == 0) return;
  fail("a function given to on_host or external cannot run operations or wait for them; do that in then or map");
}

[[gnu::hot]] void SchedulerLock::lock() {
  if (holds_lock) {
    InsideStep::refuse_nesting();
    bug("the scheduler's lock is taken twice");
  }
  scheduler_mutex.lock();
  holds_lock = is_held_ = true;
}

[[gnu::hot]] void SchedulerLock::unlock() {
  if (!is_held_) return;
  holds_lock = is_held_ = false;
  scheduler_mutex.unlock();
}

bool SchedulerLock::is_held_by_this_thread() { return holds_lock; }

}  // namespace tegula::detail
