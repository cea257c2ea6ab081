#include "runtime/scheduling/progress.hpp"

namespace tegula::detail {

void Progress::add(const Progress& other) {
  fences_.add(other.fences_);
  for (const Doubt& doubt : other.doubts_) add(doubt);
}

void Progress::add(Doubt doubt) {
  const auto is_same = [&](const Doubt& other) { return other.status == doubt.status && other.since <= doubt.since; };
  if (std::any_of(doubts_.begin(), doubts_.end(), is_same)) return;
  doubts_.push_back(std::move(doubt));
  if (doubts_.size() < doubts_to_prune_) return;
  const SchedulerLock lock;
  // Only the first failure is ever thrown.
  bool has_failed = false;
  std::erase_if(doubts_, [&](const Doubt& old) {
    if (has_failed) return true;
    if (!old.status->fence().is_finished()) return false;
    has_failed = old.status->fault(old.since) != nullptr;
    return !has_failed;
  });
  doubts_to_prune_ = 2 * doubts_.size() + 64;
}

void Progress::finish(std::string_view doing) const {
  watch();
  fences_.wait();
  for (const Fence fence : fences_) {
    if (!fence.is_finished()) fence.queue->throw_if_lost(doing);
  }
  if (doubts_.empty()) return;
  const SchedulerLock lock;
  for (const Doubt& doubt : doubts_) {
    if (Fault* fault = doubt.status->fault(doubt.since)) fault->report();
  }
}

void finish_queues(const std::vector<Queue*>& queues) {
  InsideStep::refuse_nesting();
  Progress all;
  SchedulerLock lock;
  for (Queue* queue : queues) {
    all.add(Receipt{queue->tail(), {}});
    for (const Fence sequel : queue->books.sequels) all.add(Receipt{sequel, {}});
  }
  lock.unlock();
  all.finish();
  lock.lock();
  for (Queue* queue : queues) {
    settle_finished(*queue);
    for (const std::shared_ptr<Fault>& fault : queue->books.faults) {
      if (!fault->is_reported()) fault->report();
    }
  }
}

}  // namespace tegula::detail
