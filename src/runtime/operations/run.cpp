// Each branch of a when_all is a fiber with an explicit stack, so deep nesting cannot overflow the thread's stack. One
// thread at a time drives a run. Other threads only wake its fibers.
#include "runtime/operations/run.hpp"

#include <utility>

#include "runtime/operations/dispatch.hpp"
#include "runtime/operations/node.hpp"
#include "runtime/operations/outcome.hpp"
#include "runtime/operations/recorder.hpp"
#include "runtime/scheduling/process.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

class Run;
using RunPtr = std::shared_ptr<Run>;

thread_local Recorder* active_recorder = nullptr;
thread_local Run* active_run = nullptr;

template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), old_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = old_; }

 private:
  T& variable_;
  T old_;
};

struct Fiber {
  /// A node whose inner part is running, with the state to restore afterwards.
  struct Frame {
    NodePtr node;
    std::unique_ptr<Progress> outer_progress = nullptr;
    Streams outer_streams = {};
  };

  NodePtr next;  // the node to evaluate; if null, `value` goes to the top frame
  Box value;
  std::vector<Frame> frames;
  Streams streams;
  Progress progress;
  bool starts_branch = false;

  Fiber* parent = nullptr;
  std::size_t position = 0;  // among its siblings
  std::size_t slot = 0;      // in the run's list
  std::vector<Box> branch_values;
  std::size_t branches_left = 0;

  OutcomePtr awaited;  // the shared result that it waits for; if null, it waits for its own progress
};

class Run : public std::enable_shared_from_this<Run> {
 public:
  enum class Mode : std::uint8_t { blocking, detached };

  /// `waiter` is a run that cannot end before this one does, or null.
  Run(NodePtr node, Mode mode, Streams streams, Recorder* recorder, Run* waiter)
      : mode_(mode), recorder_(recorder), waiter_(waiter != nullptr ? waiter->weak_from_this() : std::weak_ptr<Run>()) {
    Fiber& root = spawn(std::move(node));
    root.streams = std::move(streams);
  }

  const OutcomePtr& outcome() const { return outcome_; }

  /// A blocking run is driven to its end. A detached run is driven until it would wait, and continues later by itself.
  /// Returns true if the run ended before it checked any step's progress. An error then comes from submission, not from
  /// running work.
  bool drive() {
    bool has_ended_early = false;
    for (std::vector<RunPtr> runs{shared_from_this()}; !runs.empty();) {
      Pause pause = runs.back()->advance();
      has_ended_early = pause.has_ended_early;
      if (pause.to_start != nullptr) {
        runs.push_back(std::move(pause.to_start));
      } else {
        runs.pop_back();
      }
    }
    return has_ended_early;
  }

 private:
  struct Pause {
    RunPtr to_start = nullptr;  // the run of a shared operation, which must be driven first
    bool has_ended_early = false;
  };

  Fiber& spawn(NodePtr node) {
    if (node == nullptr)
      node = node::action([](const Dispatch&) -> NodePtr { fail("this operation has been moved from"); });
    Fiber& fiber = *fibers_.emplace_back(std::make_unique<Fiber>());
    fiber.slot = fibers_.size() - 1;
    fiber.next = std::move(node);
    runnable_.push_back(&fiber);
    return fiber;
  }

  void discard(Fiber& fiber) {
    const std::size_t slot = fiber.slot;
    fibers_.back()->slot = slot;
    std::swap(fibers_[slot], fibers_.back());
    fibers_.pop_back();
  }

  void wake(Fiber* fiber) {
    std::unique_lock lock(mutex_);
    woken_.push_back(fiber);
    if (mode_ == Mode::blocking) return has_woken_.notify_one();
    if (!std::exchange(is_parked_, false)) return;
    lock.unlock();
    drive();
  }

  /// Finds a stopped fiber that can continue. Returns false if the run has been parked; another thread may then drive
  /// it.
  bool resume_any() {
    if (mode_ == Mode::blocking && stopped_.size() == 1 && watched_ == 0) {
      const Fiber& only = *stopped_[0];
      only.awaited != nullptr ? only.awaited->wait_until_fulfilled() : only.progress.fences().wait();
      runnable_.swap(stopped_);
      return true;
    }
    if (mode_ == Mode::detached && !pending_) pending_.emplace();
    for (Fiber* fiber : std::exchange(stopped_, {})) {
      const auto job = [self = shared_from_this(), fiber] { self->wake(fiber); };
      fiber->awaited != nullptr ? fiber->awaited->when_fulfilled(job)
                                : workers::post_after(fiber->progress.fences(), job);
      ++watched_;
    }
    std::unique_lock lock(mutex_);
    if (mode_ == Mode::blocking) has_woken_.wait(lock, [&] { return !woken_.empty(); });
    is_parked_ = woken_.empty();
    watched_ -= woken_.size();
    runnable_.assign(woken_.rbegin(), woken_.rend());
    woken_.clear();
    return !is_parked_;
  }

  Pause advance() {
    const Override<Run*> scope(active_run, this);
    std::exception_ptr error;
    try {
      while (!fibers_.empty() && to_start_ == nullptr) {
        if (!runnable_.empty()) {
          Fiber& fiber = *runnable_.back();
          runnable_.pop_back();
          while (fiber.next != nullptr ? evaluate(fiber) : deliver(fiber)) {
          }
        } else if (!resume_any()) {
          return {};
        }
      }
      if (to_start_ != nullptr) return {std::move(to_start_)};
    } catch (...) {
      error = std::current_exception();
      abandon();
    }
    outcome_->fulfil(std::move(result_), std::move(error), std::move(progress_));
    pending_.reset();
    return {nullptr, !has_checked_progress_};
  }

  /// Keeps the steps that have been submitted, so that they can still be waited for.
  void abandon() {
    for (const std::unique_ptr<Fiber>& fiber : fibers_) {
      progress_.add(fiber->progress);
      for (const Fiber::Frame& frame : fiber->frames) {
        if (frame.outer_progress != nullptr) progress_.add(*frame.outer_progress);
      }
    }
    fibers_.clear();
  }

  // These return false if the fiber has stopped or ended.

  bool evaluate(Fiber& fiber) {
    const NodePtr node = std::move(fiber.next);
    return std::visit([&](const auto& kind) { return enter(fiber, node, kind); }, node->kind);
  }

  static bool go_to(Fiber& fiber, NodePtr node) {
    if (node == nullptr) fail("this operation has been moved from");
    fiber.next = std::move(node);
    return true;
  }

  static bool enter(Fiber& fiber, const NodePtr&, const Node::Constant& constant) {
    fiber.value = constant.value;
    return true;
  }

  bool enter(Fiber& fiber, const NodePtr&, const Node::Action& action) {
    const bool runs_inline = mode_ == Mode::blocking && fiber.parent == nullptr;
    return go_to(fiber, action.act({recorder_, fiber.streams, fiber.progress, fiber.starts_branch, runs_inline}));
  }

  static bool enter(Fiber& fiber, const NodePtr& node, const Node::Then& then) {
    fiber.frames.push_back({node});
    return go_to(fiber, then.first);
  }

  bool enter(Fiber& fiber, const NodePtr& node, const Node::All& all) {
    fiber.frames.push_back({node});
    fiber.branch_values.assign(all.branches.size(), nullptr);
    fiber.branches_left = all.branches.size();
    for (std::size_t position = all.branches.size(); position-- > 0;) {
      Fiber& branch = spawn(all.branches[position]);
      branch.parent = &fiber;
      branch.position = position;
      branch.streams = fiber.streams;
      branch.starts_branch = position + 1 < all.branches.size();
    }
    return all.branches.empty();
  }

  bool enter(Fiber& fiber, const NodePtr& node, const Node::Shared& shared) {
    Node::Shared::State& state = *shared.state;
    const std::lock_guard lock(state.mutex);
    fiber.frames.push_back({node});
    if (state.outcome == nullptr && recorder_ != nullptr) {
      const auto [entry, is_new] = recorded_.try_emplace(node);
      if (is_new) return go_to(fiber, state.inner);
      if (!entry->second) refuse_cycle();
      fiber.value = *entry->second;
      return true;
    }
    if (state.outcome == nullptr) {
      to_start_ = std::make_shared<Run>(std::move(state.inner), Mode::detached, fiber.streams, nullptr, this);
      state.outcome = to_start_->outcome_;
      fiber.awaited = state.outcome;
      runnable_.push_back(&fiber);
      return false;
    }
    for (RunPtr run = shared_from_this(); run != nullptr && !state.outcome->is_fulfilled(); run = run->waiter_.lock()) {
      if (run->outcome_ == state.outcome) refuse_cycle();
    }
    fiber.awaited = state.outcome;
    return true;
  }

  [[noreturn]] static void refuse_cycle() { fail("a shared operation needs its own result"); }

  bool enter(Fiber& fiber, const NodePtr& node, const Node::Finished& finished) const {
    if (recorder_ != nullptr) {
      fail(
          "cannot capture an operation that waits for values, as to_vector and finished() do; read them after a "
          "replay");
    }
    fiber.frames.push_back({node, std::make_unique<Progress>(std::exchange(fiber.progress, {}))});
    return go_to(fiber, finished.inner);
  }

  static bool enter(Fiber& fiber, const NodePtr& node, const Node::On& on) {
    fiber.frames.push_back({node, nullptr, fiber.streams});
    std::erase_if(fiber.streams, [&](const Stream& stream) { return stream.device() == on.stream.device(); });
    fiber.streams.push_back(on.stream);
    return go_to(fiber, on.inner);
  }

  bool deliver(Fiber& fiber) {
    if (fiber.frames.empty()) return end(fiber);
    Fiber::Frame& frame = fiber.frames.back();
    const auto& kind = frame.node->kind;
    if (const auto* then = std::get_if<Node::Then>(&kind)) {
      go_to(fiber, then->next(std::exchange(fiber.value, nullptr)));
    } else if (const auto* all = std::get_if<Node::All>(&kind)) {
      fiber.value = all->combine(std::exchange(fiber.branch_values, {}));
    } else if (std::holds_alternative<Node::On>(kind)) {
      fiber.streams = std::move(frame.outer_streams);
    } else if (std::holds_alternative<Node::Finished>(kind)) {
      has_checked_progress_ = true;
      if (!fiber.progress.fences().poll()) return stop(fiber);
      fiber.progress.finish();
      fiber.progress = std::move(*frame.outer_progress);
    } else if (fiber.awaited == nullptr) {
      recorded_[frame.node] = fiber.value;
    } else {
      has_checked_progress_ = true;
      fiber.awaited->refuse_if_abandoned();
      if (!fiber.awaited->is_fulfilled()) return stop(fiber);
      const OutcomePtr shared = std::move(fiber.awaited);
      fiber.progress.add(shared->progress());
      shared->throw_if_failed();
      fiber.value = shared->value();
    }
    fiber.frames.pop_back();
    return true;
  }

  bool stop(Fiber& fiber) {
    // Block here, so that a capture's order does not depend on timing.
    if (recorder_ != nullptr) {
      fiber.awaited->wait_until_fulfilled();
      return true;
    }
    fiber.progress.watch();
    stopped_.push_back(&fiber);
    return false;
  }

  bool end(Fiber& fiber) {
    if (Fiber* parent = fiber.parent) {
      parent->branch_values[fiber.position] = std::move(fiber.value);
      parent->progress.add(fiber.progress);
      if (--parent->branches_left == 0) runnable_.push_back(parent);
    } else {
      result_ = std::move(fiber.value);
      progress_ = std::move(fiber.progress);
    }
    discard(fiber);
    return false;
  }

  const Mode mode_;
  Recorder* const recorder_;
  const std::weak_ptr<Run> waiter_;
  const OutcomePtr outcome_ = std::make_shared<Outcome>();
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> runnable_;
  std::vector<Fiber*> stopped_;  // those with no wake-up registered yet
  std::size_t watched_ = 0;
  bool has_checked_progress_ = false;
  RunPtr to_start_;
  std::map<NodePtr, std::optional<Box>> recorded_;  // the shared operations of a capture
  Box result_;
  Progress progress_;
  std::optional<PendingRun> pending_;

  std::mutex mutex_;
  std::condition_variable has_woken_;
  std::vector<Fiber*> woken_;
  bool is_parked_ = false;
};

OutcomePtr run_to_the_end(const NodePtr& node, Recorder* recorder) {
  const auto run = std::make_shared<Run>(node, Run::Mode::blocking, Streams(), recorder, active_run);
  run->drive();
  return run->outcome();
}

}  // namespace

bool can_run_here() {
  return !InsideStep::is_active() && !SchedulerLock::is_held_by_this_thread() && active_recorder == nullptr;
}

void refuse_running_here() {
  InsideStep::refuse_nesting();
  if (active_recorder != nullptr) {
    fail(
        "cannot run an operation, or read a tensor, during a capture; return the operation from then, so that it is "
        "recorded");
  }
}

Box record(const NodePtr& node, Recorder& recorder) {
  InsideStep::refuse_nesting();
  const Override<Recorder*> scope(active_recorder, &recorder);
  const OutcomePtr outcome = run_to_the_end(node, &recorder);
  outcome->throw_if_failed();
  return outcome->value();
}

Box sync(const NodePtr& node) {
  refuse_running_here();
  const OutcomePtr outcome = run_to_the_end(node, nullptr);
  outcome::take(outcome, false);
  return outcome->value();
}

OutcomePtr submit(const NodePtr& node) {
  refuse_running_here();
  const auto run = std::make_shared<Run>(node, Run::Mode::detached, Streams(), nullptr, nullptr);
  if (run->drive()) run->outcome()->throw_if_failed();
  return run->outcome();
}

void submit_all(const NodePtr& node) {
  refuse_running_here();
  run_to_the_end(node, nullptr)->throw_if_failed();
}

Box sync_or_record(const NodePtr& node) {
  return active_recorder != nullptr ? record(node, *active_recorder) : sync(node);
}

}  // namespace tegula::detail
