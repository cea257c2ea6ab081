// The scheduler's one lock, and the rule that a step cannot submit other steps.
#pragma once

namespace tegula::detail {

/// Marks this thread as being inside a step, where users' code must not run operations or wait for them.
class InsideStep {
 public:
  InsideStep();
  InsideStep(const InsideStep&) = delete;
  InsideStep& operator=(const InsideStep&) = delete;
  ~InsideStep();

  static bool is_active();
  static void refuse_nesting();
};

class SchedulerLock {
 public:
  SchedulerLock() { lock(); }
  SchedulerLock(const SchedulerLock&) = delete;
  SchedulerLock& operator=(const SchedulerLock&) = delete;
  ~SchedulerLock() { unlock(); }

  void lock();
  void unlock();
  static bool is_held_by_this_thread();

 private:
  bool is_held_ = false;
};

}  // namespace tegula::detail
