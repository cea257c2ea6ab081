#include "runtime/scheduling/scheduler.hpp"

#include "runtime/backend.hpp"

namespace tegula::detail {

struct History {
  Ticket writer;
  Tickets readers;  // since the writer
  std::shared_ptr<Verdict> doubt;
};

namespace {

constexpr u64 steps_between_marks = max_steps_in_flight / 3;

bool is_in_chain(Ticket ticket) { return ticket.lane != nullptr && ticket.step >= ticket.lane->books.chain_start; }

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

bool is_held(Lane& lane) { return lane.books.held_until > lane.finished() && !lane.poll(lane.books.held_until); }

/// The lane of a needed step, if going elsewhere would gain nothing. Of several, the one that was used last.
Lane* lane_to_continue(Backend& backend, const Tickets& needs) {
  Lane* best = nullptr;
  for (const auto [lane, step] : needs) {
    if (&lane->backend() != &backend || lane->books.role != LaneBooks::Role::pooled) continue;
    if (step < lane->issued() && lane->is_apart_from_tail(step)) continue;
    if (best == nullptr || lane->books.last_turn > best->books.last_turn) best = lane;
  }
  return best;
}

Lane& least_busy_lane(Backend& backend) {
  Lane* stalest = nullptr;
  Lane* stalest_free = nullptr;
  int count = 0;
  const auto take_if_staler = [](Lane*& best, Lane* lane) {
    if (best == nullptr || lane->books.last_turn < best->books.last_turn) best = lane;
  };
  for (Lane* lane : backend.lanes) {
    if (lane->books.role != LaneBooks::Role::pooled) continue;
    if (lane->is_drained()) return *lane;
    ++count;
    take_if_staler(stalest, lane);
    if (!is_held(*lane)) take_if_staler(stalest_free, lane);
  }
  const Backend::LaneCounts counts = backend.lane_counts();
  if (stalest_free != nullptr && count >= counts.usual) return *stalest_free;
  if (stalest != nullptr && count >= counts.most) return *stalest;
  return *backend.lanes.emplace_back(backend.new_lane());
}

}  // namespace

Turn::Turn(Backend& backend, Kind kind, std::span<const Claim> claims, const Placement& placement)
    : kind_(kind), claims_(claims) {
  Tickets needs = gather();
  const auto is_unfollowable = [&](Ticket need) {
    return &need.lane->backend() != &backend && backend.is_gpu() && !need.lane->backend().is_gpu() &&
           !need.is_finished();
  };
  while (std::any_of(needs.begin(), needs.end(), is_unfollowable)) {
    lock_.unlock();
    for (const Ticket need : needs) {
      if (is_unfollowable(need)) need.lane->wait(need.step);
    }
    lock_.lock();
    needs = gather();
  }
  lane_ = placement.lane != nullptr ? placement.lane : backend.sole_lane;
  if (lane_ == nullptr) lane_ = lane_to_continue(backend, needs);
  if (lane_ == nullptr) lane_ = &least_busy_lane(backend);
  if (!lane_->books.unsettled.empty()) settle_finished(*lane_);
  if (lane_->is_drained()) {
    lane_->books.chain_start = lane_->issued() + 1;
  } else if (kind == Kind::foreign || placement.starts_branch || lane_->is_tail_watched()) {
    lane_->mark();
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

Tickets Turn::gather() {
  RangeMap<History>& memory = ledger().memory;
  has_segments_ = claims_.size() <= segments_.size();
  for (std::size_t claim = 0; has_segments_ && claim < claims_.size(); ++claim) {
    segments_[claim] = memory.find(claims_[claim]);
    has_segments_ = segments_[claim] != nullptr;
  }
  Tickets needs;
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

void Turn::follow(const Tickets& needs) {
  LaneBooks& books = lane_->books;
  for (const Ticket need : needs) {
    const auto covers = [&](Ticket other) { return other.lane == need.lane && other.step >= need.step; };
    if (need.lane == lane_ || need.is_finished()) continue;
    awaited_.add(need);
    if (std::any_of(books.followed.begin(), books.followed.end(), covers)) continue;
    lane_->mark();
    lane_->follow(need);
    books.followed.add(need);
    books.chain_start = lane_->issued() + 1;
    if (need.lane->books.held_until > need.lane->finished()) books.held_until = lane_->issued() + 1;
  }
}

bool Turn::can_chain() const {
  // With nothing before it to overlap, a kernel can still be launched as a dependent one, which starts sooner.
  const bool is_alone = lane_->is_drained() && awaited_.empty();
  return !lane_->is_borrowed() && (is_alone || lane_->books.chain_start <= lane_->issued());
}

bool Turn::is_late(std::size_t claim) const {
  bool is_late = false;
  visit(claim, [&](const History& history) {
    is_late = is_late || (history.writer.lane == lane_ && is_in_chain(history.writer));
  });
  return is_late;
}

const std::shared_ptr<Verdict>& Turn::verdict() {
  if (verdict_ == nullptr) verdict_ = std::make_shared<Verdict>(Ticket{lane_, lane_->issued() + 1}, causes_);
  return verdict_;
}

Receipt Turn::record(bool is_chained) {
  if (causes_.size() > 1) verdict();
  LaneBooks& books = lane_->books;
  if (verdict_ != nullptr) books.unsettled.push_back(verdict_);
  step_ = lane_->count_step();
  Receipt receipt{{lane_, step_}, {verdict_ != nullptr || causes_.empty() ? verdict_ : causes_[0], reports_so_far()}};

  Ledger& all = ledger();
  for (std::size_t index = 0; index < claims_.size(); ++index) {
    const Claim& claim = claims_[index];
    const auto note = [&](History& history) {
      if (!claim.writes) return history.readers.add(receipt.ticket);
      history.writer = receipt.ticket;
      history.readers.clear();
      history.doubt = receipt.doubt.verdict;
    };
    if (has_segments_) {
      note(*segments_[index]);
    } else if (claim.writes) {
      all.memory.assign(claim, {receipt.ticket, {}, receipt.doubt.verdict});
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
  if (lane_->is_borrowed() || step_ % steps_between_marks == 0) lane_->mark();
  all.sweep_if_grown();
  return receipt;
}

void Turn::end() {
  lock_.unlock();
  if (step_ % steps_between_marks == 0 && step_ > max_steps_in_flight) lane_->wait(step_ - max_steps_in_flight);
}

Tickets retire(const Claim& memory) {
  const SchedulerLock lock;
  Tickets users;
  bool is_doubted = false;
  ledger().memory.visit(memory, [&](const History& history) {
    users.add(history.writer);
    users.add(history.readers);
    is_doubted = is_doubted || history.doubt != nullptr;
  });
  if (is_doubted && memory.writes) ledger().memory.update(memory, [](History& history) { history.doubt = nullptr; });
  return users;
}

bool are_held(const Tickets& tickets) {
  const SchedulerLock lock;
  return std::any_of(tickets.begin(), tickets.end(), [](Ticket ticket) { return is_held(*ticket.lane); });
}

}  // namespace tegula::detail
