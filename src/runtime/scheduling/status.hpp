// How failures propagate. A failed step taints its outputs and all work that uses them, until the failure has been
// thrown once. Everything here needs the scheduler's lock.
#pragma once

#include <exception>
#include <functional>
#include <string>

#include "runtime/scheduling/queue.hpp"

namespace tegula::detail {

/// A logical clock, which advances each time a failure is first thrown.
u64 reports_so_far();

std::string message_of(const std::exception_ptr& error);

struct Fault {
  std::exception_ptr error;
  u64 reported_at = UINT64_MAX;
  bool is_printed = false;

  bool is_reported() const { return reported_at != UINT64_MAX; }
  [[noreturn]] void report();
};

/// Whether a step failed, or one of its causes did. Its causes are the steps that produced its inputs.
class Status {
 public:
  Status(Fence fence, std::vector<std::shared_ptr<Status>> causes)
      : fence_(fence), since_(reports_so_far()), causes_(std::move(causes)) {}

  /// Gives the step's own failure, if any. It is called once, after the step is over.
  std::function<std::exception_ptr()> read_failure;

  Fence fence() const { return fence_; }
  /// Whether the step is known to taint no work that starts from now on.
  bool is_cleared();
  /// The first fault that had not been thrown at `since`. The step must be over.
  Fault* fault(u64 since);
  /// The causes must be over.
  bool has_failed_cause();

 private:
  void resolve();
  void resolve_from_causes();

  Fence fence_;
  u64 since_;
  std::vector<std::shared_ptr<Status>> causes_;
  std::vector<std::shared_ptr<Fault>> faults_;
  bool is_resolved_ = false;
};

/// Resolves the statuses of the queue's finished steps, so that chains of causes stay short.
void resolve_finished(Queue& queue);

/// A failure that some work may inherit. It counts only if it had not been thrown at `since`, when that work started.
struct Taint {
  std::shared_ptr<Status> status;
  u64 since = 0;
};

}  // namespace tegula::detail
