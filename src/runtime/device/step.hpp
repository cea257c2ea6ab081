// The units of work that a device is given: launches, other tasks, and graphs of both.
#pragma once

#include <tegula/foreign.hpp>
#include <variant>

#include "runtime/launch/launch_plan.hpp"
#include "runtime/scheduling/scheduler.hpp"

namespace tegula::detail {

struct Dispatch;

/// Any step other than a launch. It keeps its tensors alive.
struct Task {
  std::string name;
  Backend* backend = nullptr;
  std::vector<unsafe::Use> uses;
  /// On a GPU, it queues work on the stream that it is given. On the host, it gets null and does the work.
  std::function<void(void*)> work;
  bool is_foreign = false;
  /// Repeats the task on other tensors, for the tuner's trials. It is null for foreign work.
  std::function<void(const Dispatch&, const std::vector<unsafe::Use>&)> repeat = nullptr;

  std::vector<Claim> claims() const;
};

struct RecordedStep {
  std::variant<Launch, Task> work;
  std::vector<int> needs;  // its direct dependencies, without those that another implies
  /// For each claim, the steps that last wrote to it.
  std::vector<std::vector<int>> writers;

  std::string name() const;
};

/// The steps of a graph, in the order in which they were recorded.
struct Recording {
  Backend* backend = nullptr;  // null if there are no steps
  std::vector<RecordedStep> steps;
  std::vector<Claim> claims;  // of all the steps
};

/// What each launch of a recording is bound to for one replay. A task's entry is null.
using Bindings = std::vector<std::shared_ptr<const BoundLaunch>>;

}  // namespace tegula::detail
