#include "runtime/scheduling/progress.hpp"

namespace tegula::detail {

void Progress::add(const Progress& other) {
  tickets_.add(other.tickets_);
  for (const Doubt& doubt : other.doubts_) add(doubt);
}

void Progress::add(Doubt doubt) {
  const auto is_same = [&](const Doubt& other) { return other.verdict == doubt.verdict && other.since <= doubt.since; };
  if (std::any_of(doubts_.begin(), doubts_.end(), is_same)) return;
  doubts_.push_back(std::move(doubt));
  if (doubts_.size() < doubts_to_prune_) return;
  const SchedulerLock lock;
  // Only the first failure is ever thrown.
  bool has_failed = false;
  std::erase_if(doubts_, [&](const Doubt& old) {
    if (has_failed) return true;
    if (!old.verdict->ticket().is_finished()) return false;
    has_failed = old.verdict->fault(old.since) != nullptr;
    return !has_failed;
  });
  doubts_to_prune_ = 2 * doubts_.size() + 64;
}

void Progress::finish(std::string_view doing) const {
  watch();
  tickets_.wait();
  for (const Ticket ticket : tickets_) {
    if (!ticket.is_finished()) ticket.lane->throw_if_lost(doing);
  }
  if (doubts_.empty()) return;
  const SchedulerLock lock;
  for (const Doubt& doubt : doubts_) {
    if (Fault* fault = doubt.verdict->fault(doubt.since)) fault->report();
  }
}

void finish_lanes(const std::vector<Lane*>& lanes) {
  InsideStep::refuse_nesting();
  Progress all;
  SchedulerLock lock;
  for (Lane* lane : lanes) {
    all.add(Receipt{lane->tail(), {}});
    for (const Ticket sequel : lane->books.sequels) all.add(Receipt{sequel, {}});
  }
  lock.unlock();
  all.finish();
  lock.lock();
  for (Lane* lane : lanes) {
    settle_finished(*lane);
    for (const std::shared_ptr<Fault>& fault : lane->books.faults) {
      if (!fault->is_reported()) fault->report();
    }
  }
}

}  // namespace tegula::detail
