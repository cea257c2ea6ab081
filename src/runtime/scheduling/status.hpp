// How failures travel. A failed step taints what it wrote, and all work that uses that, until the failure has been
// thrown once. Everything here needs the scheduler's lock.
#pragma once

#include <exception>
#include <functional>
#include <string>

#include "runtime/scheduling/queue.hpp"

namespace tegula::detail {

/// A clock that ticks each time a failure is first thrown.
u64 reports_so_far();

std::string message_of(const std::exception_ptr& error);

struct Fault {
  std::exception_ptr error;
  u64 reported_at = UINT64_MAX;
  bool is_printed = false;

  bool is_reported() const { return reported_at != UINT64_MAX; }
  [[noreturn]] void report();
};

/// Whether a step failed, or any that it took data from.
class Status {
 public:
  Status(Fence fence, std::vector<std::shared_ptr<Status>> causes)
      : fence_(fence), since_(reports_so_far()), causes_(std::move(causes)) {}

  /// Gives the step's own failure, if any. It is called once, after the step is over.
  std::function<std::exception_ptr()> read_failure;

  Fence fence() const { return fence_; }
  /// Known to taint nothing that starts from now on.
  bool is_cleared();
  /// The first fault that had not been thrown at `since`. The step must be over.
  Fault* fault(u64 since);
  /// For a step whose causes are over.
  bool has_failed_cause();

 private:
  void settle();
  void conclude();

  Fence fence_;
  u64 since_;
  std::vector<std::shared_ptr<Status>> causes_;
  std::vector<std::shared_ptr<Fault>> faults_;
  bool is_settled_ = false;
};

/// Settles the statuses of the queue's finished steps, so that chains of them stay short.
void settle_finished(Queue& queue);

/// A status, as it concerns work that started at `since`.
struct Doubt {
  std::shared_ptr<Status> status;
  u64 since = 0;
};

}  // namespace tegula::detail
