#include "runtime/scheduling/scheduler.hpp"

#include "runtime/device/backend.hpp"

namespace tegula::detail {

struct History {
  Fence writer;
  Fences readers;  // since the writer
  std::shared_ptr<Status> doubt;
};

namespace {

constexpr u64 steps_between_marks = max_steps_in_flight / 3;

bool is_in_chain(Fence fence) { return fence.queue != nullptr && fence.step >= fence.queue->books.chain_start; }

struct Ledger {
  RangeMap<History> memory;
  std::size_t size_to_sweep = 0;
  u64 turns = 0;

  void sweep_if_grown() {
    if (memory.size() < size_to_sweep) return;
    memory.erase_if([](History& history) {
      return history.writer.is_finished() && !is_in_chain(history.writer) && history.readers.are_finished() &&
             (history.doubt == nullptr || history.doubt->is_cleared());
    });
    size_to_sweep = 2 * memory.size() + 1024;
  }
};

Ledger& ledger() {
  static auto* const instance = new Ledger;  // never destroyed, so that a global tensor can still free itself
  return *instance;
}

bool is_held(Queue& queue) { return queue.books.held_until > queue.finished() && !queue.poll(queue.books.held_until); }

/// The queue of a needed step, if going elsewhere would gain nothing. Of several, the one that was used last.
Queue* queue_to_continue(Backend& backend, const Fences& needs) {
  Queue* best = nullptr;
  for (const auto [queue, step] : needs) {
    if (&queue->backend() != &backend || queue->books.role != QueueBooks::Role::pooled) continue;
    if (step < queue->issued() && queue->is_apart_from_tail(step)) continue;
    if (best == nullptr || queue->books.last_turn > best->books.last_turn) best = queue;
  }
  return best;
}

Queue& least_busy_queue(Backend& backend) {
  Queue* stalest = nullptr;
  Queue* stalest_free = nullptr;
  int count = 0;
  const auto take_if_staler = [](Queue*& best, Queue* queue) {
    if (best == nullptr || queue->books.last_turn < best->books.last_turn) best = queue;
  };
  for (Queue* queue : backend.queues) {
    if (queue->books.role != QueueBooks::Role::pooled) continue;
    if (queue->is_drained()) return *queue;
    ++count;
    take_if_staler(stalest, queue);
    if (!is_held(*queue)) take_if_staler(stalest_free, queue);
  }
  const Backend::QueueCounts counts = backend.queue_counts();
  if (stalest_free != nullptr && count >= counts.usual) return *stalest_free;
  if (stalest != nullptr && count >= counts.most) return *stalest;
  return *backend.queues.emplace_back(backend.new_queue());
}

}  // namespace

Turn::Turn(Backend& backend, Kind kind, std::span<const Claim> claims, const Placement& placement)
    : kind_(kind), claims_(claims) {
  Fences needs = gather();
  const auto is_unfollowable = [&](Fence need) {
    return &need.queue->backend() != &backend && backend.is_gpu() && !need.queue->backend().is_gpu() &&
           !need.is_finished();
  };
  while (std::any_of(needs.begin(), needs.end(), is_unfollowable)) {
    lock_.unlock();
    for (const Fence need : needs) {
      if (is_unfollowable(need)) need.queue->wait(need.step);
    }
    lock_.lock();
    needs = gather();
  }
  queue_ = placement.queue != nullptr ? placement.queue : backend.sole_queue;
  if (queue_ == nullptr) queue_ = queue_to_continue(backend, needs);
  if (queue_ == nullptr) queue_ = &least_busy_queue(backend);
  if (!queue_->books.unsettled.empty()) settle_finished(*queue_);
  if (queue_->is_drained()) {
    queue_->books.chain_start = queue_->issued() + 1;
  } else if (kind == Kind::foreign || placement.starts_branch || queue_->is_tail_watched()) {
    queue_->mark();
  }
  follow(needs);
}

template <class Look>
void Turn::visit(std::size_t claim, Look look) const {
  has_segments_ ? look(*segments_[claim]) : ledger().memory.visit(claims_[claim], look);
}

void Turn::take_doubt(History& history) {
  if (history.doubt->is_cleared()) {
    history.doubt = nullptr;
  } else if (!contains(causes_, history.doubt)) {
    causes_.push_back(history.doubt);
  }
}

Fences Turn::gather() {
  RangeMap<History>& memory = ledger().memory;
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
      if (history.doubt != nullptr) take_doubt(history);
    });
  }
  return needs;
}

void Turn::follow(const Fences& needs) {
  QueueBooks& books = queue_->books;
  for (const Fence need : needs) {
    const auto covers = [&](Fence other) { return other.queue == need.queue && other.step >= need.step; };
    if (need.queue == queue_ || need.is_finished()) continue;
    awaited_.add(need);
    if (std::any_of(books.followed.begin(), books.followed.end(), covers)) continue;
    queue_->mark();
    queue_->follow(need);
    books.followed.add(need);
    books.chain_start = queue_->issued() + 1;
    if (need.queue->books.held_until > need.queue->finished()) books.held_until = queue_->issued() + 1;
  }
}

bool Turn::can_chain() const {
  // With nothing before it to overlap, a kernel can still be launched as a dependent one, which starts sooner.
  const bool is_alone = queue_->is_drained() && awaited_.empty();
  return !queue_->is_borrowed() && (is_alone || queue_->books.chain_start <= queue_->issued());
}

bool Turn::is_late(std::size_t claim) const {
  bool is_late = false;
  visit(claim, [&](const History& history) {
    is_late = is_late || (history.writer.queue == queue_ && is_in_chain(history.writer));
  });
  return is_late;
}

const std::shared_ptr<Status>& Turn::status() {
  if (status_ == nullptr) status_ = std::make_shared<Status>(Fence{queue_, queue_->issued() + 1}, causes_);
  return status_;
}

Receipt Turn::record(bool is_chained) {
  if (causes_.size() > 1) status();
  QueueBooks& books = queue_->books;
  if (status_ != nullptr) books.unsettled.push_back(status_);
  step_ = queue_->count_step();
  Receipt receipt{{queue_, step_}, {status_ != nullptr || causes_.empty() ? status_ : causes_[0], reports_so_far()}};

  Ledger& all = ledger();
  for (std::size_t index = 0; index < claims_.size(); ++index) {
    const Claim& claim = claims_[index];
    const auto note = [&](History& history) {
      if (!claim.writes) return history.readers.add(receipt.fence);
      history.writer = receipt.fence;
      history.readers.clear();
      history.doubt = receipt.doubt.status;
    };
    if (has_segments_) {
      note(*segments_[index]);
    } else if (claim.writes) {
      all.memory.assign(claim, {receipt.fence, {}, receipt.doubt.status});
    } else {
      all.memory.update(claim, note);
    }
  }
  books.last_turn = ++all.turns;
  if (kind_ == Kind::foreign) books.held_until = step_;
  if (!is_chained) books.chain_start = step_;
  // Ending chains now and then lets what was written long ago be read early again.
  if (kind_ != Kind::kernel || step_ % steps_between_marks == 0) books.chain_start = step_ + 1;
  // The owner of a borrowed stream may add work, or destroy it, at any time.
  if (queue_->is_borrowed() || step_ % steps_between_marks == 0) queue_->mark();
  all.sweep_if_grown();
  return receipt;
}

void Turn::end() {
  lock_.unlock();
  if (step_ % steps_between_marks == 0 && step_ > max_steps_in_flight) queue_->wait(step_ - max_steps_in_flight);
}

Fences retire(const Claim& memory) {
  const SchedulerLock lock;
  Fences users;
  bool is_doubted = false;
  ledger().memory.visit(memory, [&](const History& history) {
    users.add(history.writer);
    users.add(history.readers);
    is_doubted = is_doubted || history.doubt != nullptr;
  });
  if (is_doubted && memory.writes) ledger().memory.update(memory, [](History& history) { history.doubt = nullptr; });
  return users;
}

bool are_held(const Fences& fences) {
  const SchedulerLock lock;
  return std::any_of(fences.begin(), fences.end(), [](Fence fence) { return is_held(*fence.queue); });
}

}  // namespace tegula::detail
