#include "runtime/scheduling/scheduler.hpp"

#include "runtime/device/backend.hpp"

namespace tegula::detail {

struct History {
  Fence writer;
  Fences readers;  // since the writer
  std::shared_ptr<Status> taint;
};

namespace {

constexpr u64 steps_between_events = max_steps_in_flight / 3;

bool is_in_chain(Fence fence) { return fence.queue != nullptr && fence.step >= fence.queue->scheduling.chain_start; }

/// The owner may then add work to the stream, or destroy it, at any time.
bool is_with_its_owner(const Queue& queue) { return queue.is_borrowed() && queue.scheduling.loans == 0; }

struct AccessTracker {
  RangeMap<History> memory;
  std::size_t size_to_sweep = 0;
  u64 submissions = 0;

  void sweep_if_grown() {
    if (memory.size() < size_to_sweep) return;
    memory.erase_if([](History& history) {
      return history.writer.is_finished() && !is_in_chain(history.writer) && history.readers.are_finished() &&
             (history.taint == nullptr || history.taint->is_cleared());
    });
    size_to_sweep = 2 * memory.size() + 1024;
  }
};

[[gnu::hot]] AccessTracker& access_tracker() {
  static auto* const instance = new AccessTracker;  // never destroyed, so that a global tensor can still free itself
  return *instance;
}

bool may_be_blocked(Queue& queue) {
  return queue.scheduling.blocked_until > queue.finished() && !queue.poll(queue.scheduling.blocked_until);
}

/// The queue of a dependency, if another queue would gain nothing. Among several, the most recently used.
Queue* queue_to_continue(Backend& backend, const Fences& needs) {
  Queue* best = nullptr;
  for (const auto [queue, step] : needs) {
    if (&queue->backend() != &backend || queue->scheduling.role != SchedulingState::Role::pooled) continue;
    if (step < queue->issued() && queue->can_wait_separately(step)) continue;
    if (best == nullptr || queue->scheduling.last_used > best->scheduling.last_used) best = queue;
  }
  return best;
}

Queue& least_busy_queue(Backend& backend) {
  Queue* least_recent = nullptr;
  Queue* least_recent_free = nullptr;
  int count = 0;
  const auto take_if_older = [](Queue*& best, Queue* queue) {
    if (best == nullptr || queue->scheduling.last_used < best->scheduling.last_used) best = queue;
  };
  for (Queue* queue : backend.queues) {
    if (queue->scheduling.role != SchedulingState::Role::pooled) continue;
    if (queue->is_drained()) return *queue;
    ++count;
    take_if_older(least_recent, queue);
    if (!may_be_blocked(*queue)) take_if_older(least_recent_free, queue);
  }
  const Backend::QueueCounts counts = backend.queue_counts();
  if (least_recent_free != nullptr && count >= counts.usual) return *least_recent_free;
  if (least_recent != nullptr && count >= counts.most) return *least_recent;
  return *backend.queues.emplace_back(backend.new_queue());
}

}  // namespace

[[gnu::hot]] Submission::Submission(Backend& backend, Kind kind, std::span<const Claim> claims,
                                    const Placement& placement)
    : kind_(kind), claims_(claims) {
  Fences needs = gather();
  const auto needs_host_wait = [&](Fence need) {
    return &need.queue->backend() != &backend && backend.is_gpu() && !backend.reaches(need.queue->backend()) &&
           !need.is_finished();
  };
  while (std::any_of(needs.begin(), needs.end(), needs_host_wait)) {
    lock_.unlock();
    for (const Fence need : needs) {
      if (!needs_host_wait(need)) continue;
      need.queue->wait(need.step);
      if (!need.is_finished()) need.queue->throw_if_lost("order work on the GPU");
    }
    lock_.lock();
    needs = gather();
  }
  queue_ = placement.queue != nullptr ? placement.queue : backend.sole_queue;
  if (queue_ == nullptr) queue_ = queue_to_continue(backend, needs);
  if (queue_ == nullptr) queue_ = &least_busy_queue(backend);
  if (!queue_->scheduling.unresolved.empty()) resolve_finished(*queue_);
  if (queue_->is_drained()) {
    queue_->scheduling.chain_start = queue_->issued() + 1;
  } else if (kind == Kind::foreign || placement.starts_branch || queue_->is_tail_watched()) {
    queue_->record_event();
  }
  add_dependencies(needs);
}

template <class Look>
void Submission::visit(std::size_t claim, Look look) const {
  has_segments_ ? look(*segments_[claim]) : access_tracker().memory.visit(claims_[claim], look);
}

void Submission::inherit_taint(History& history) {
  if (history.taint->is_cleared()) {
    history.taint = nullptr;
  } else if (!contains(causes_, history.taint)) {
    causes_.push_back(history.taint);
  }
}

[[gnu::hot]] Fences Submission::gather() {
  RangeMap<History>& memory = access_tracker().memory;
  has_segments_ = claims_.size() <= segments_.size();
  for (std::size_t claim = 0; has_segments_ && claim < claims_.size(); ++claim) {
    segments_[claim] = memory.find(claims_[claim]);
    has_segments_ = segments_[claim] != nullptr;
  }
  Fences needs;
  causes_.clear();
  for (std::size_t claim = 0; claim < claims_.size(); ++claim) {
    visit(claim, [&](History& history) {
      needs.add(history.writer);
      if (claims_[claim].writes && !history.readers.empty()) needs.add(history.readers);
      if (history.taint != nullptr) inherit_taint(history);
    });
  }
  return needs;
}

[[gnu::hot]] void Submission::add_dependencies(const Fences& needs) {
  SchedulingState& scheduling = queue_->scheduling;
  for (const Fence need : needs) {
    const auto covers = [&](Fence other) { return other.queue == need.queue && other.step >= need.step; };
    if (need.queue == queue_ || need.is_finished()) continue;
    awaited_.add(need);
    if (std::any_of(scheduling.dependencies.begin(), scheduling.dependencies.end(), covers)) continue;
    queue_->record_event();
    queue_->add_dependency(need);
    scheduling.dependencies.add(need);
    scheduling.chain_start = queue_->issued() + 1;
    if (need.queue->scheduling.blocked_until > need.queue->finished()) scheduling.blocked_until = queue_->issued() + 1;
  }
}

[[gnu::hot]] bool Submission::can_chain() const {
  if (queue_->scheduling.chain_start <= queue_->issued()) return !is_with_its_owner(*queue_);
  // Even on an idle queue, a dependent launch starts sooner than a plain one.
  return queue_->is_drained() && awaited_.empty() && !queue_->is_borrowed();
}

[[gnu::hot]] bool Submission::is_late(std::size_t claim) const {
  bool is_late = false;
  visit(claim, [&](const History& history) {
    is_late = is_late || (history.writer.queue == queue_ && is_in_chain(history.writer));
  });
  return is_late;
}

const std::shared_ptr<Status>& Submission::status() {
  if (status_ == nullptr) status_ = std::make_shared<Status>(Fence{queue_, queue_->issued() + 1}, causes_);
  return status_;
}

[[gnu::hot]] StepHandle Submission::commit(bool is_chained) {
  if (causes_.size() > 1) status();
  SchedulingState& scheduling = queue_->scheduling;
  if (status_ != nullptr) scheduling.unresolved.push_back(status_);
  step_ = queue_->count_step();
  StepHandle submitted{{queue_, step_},
                       {status_ != nullptr || causes_.empty() ? status_ : causes_[0], reports_so_far()}};

  AccessTracker& all = access_tracker();
  for (std::size_t index = 0; index < claims_.size(); ++index) {
    const Claim& claim = claims_[index];
    const auto note = [&](History& history) {
      if (!claim.writes) return history.readers.add(submitted.fence);
      history.writer = submitted.fence;
      history.readers.clear();
      history.taint = submitted.taint.status;
    };
    if (has_segments_) {
      note(*segments_[index]);
    } else if (claim.writes) {
      all.memory.assign(claim, {submitted.fence, {}, submitted.taint.status});
    } else {
      all.memory.update(claim, note);
    }
  }
  scheduling.last_used = ++all.submissions;
  if (kind_ == Kind::foreign) scheduling.blocked_until = step_;
  if (!is_chained) scheduling.chain_start = step_;
  // Chains end periodically, so that a tensor written long ago stops being a late input.
  if (kind_ != Kind::kernel || step_ % steps_between_events == 0) scheduling.chain_start = step_ + 1;
  if (is_with_its_owner(*queue_) || step_ % steps_between_events == 0) queue_->record_event();
  all.sweep_if_grown();
  return submitted;
}

[[gnu::hot]] void Submission::end() {
  lock_.unlock();
  if (step_ % steps_between_events == 0 && step_ > max_steps_in_flight) queue_->wait(step_ - max_steps_in_flight);
}

Fences retire(const Claim& memory) {
  const SchedulerLock lock;
  Fences users;
  bool is_tainted = false;
  access_tracker().memory.visit(memory, [&](const History& history) {
    users.add(history.writer);
    users.add(history.readers);
    is_tainted = is_tainted || history.taint != nullptr;
  });
  if (is_tainted && memory.writes)
    access_tracker().memory.update(memory, [](History& history) { history.taint = nullptr; });
  return users;
}

bool any_may_be_blocked(const Fences& fences) {
  const SchedulerLock lock;
  return std::any_of(fences.begin(), fences.end(), [](Fence fence) { return may_be_blocked(*fence.queue); });
}

}  // namespace tegula::detail
