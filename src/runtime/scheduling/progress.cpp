#include "runtime/scheduling/progress.hpp"

namespace tegula::detail {

void Progress::add(const Progress& other) {
  fences_.add(other.fences_);
  for (const Taint& taint : other.taints_) add(taint);
}

void Progress::add(Taint taint) {
  const auto is_same = [&](const Taint& other) { return other.status == taint.status && other.since <= taint.since; };
  if (std::any_of(taints_.begin(), taints_.end(), is_same)) return;
  taints_.push_back(std::move(taint));
  if (taints_.size() < taints_to_prune_) return;
  const SchedulerLock lock;
  // Only the first failure is ever thrown.
  bool has_failed = false;
  std::erase_if(taints_, [&](const Taint& old) {
    if (has_failed) return true;
    if (!old.status->fence().is_finished()) return false;
    has_failed = old.status->fault(old.since) != nullptr;
    return !has_failed;
  });
  taints_to_prune_ = 2 * taints_.size() + 64;
}

void Progress::finish(std::string_view doing) const {
  watch();
  fences_.wait();
  for (const Fence fence : fences_) {
    if (!fence.is_finished()) fence.queue->throw_if_lost(doing);
  }
  if (taints_.empty()) return;
  const SchedulerLock lock;
  for (const Taint& taint : taints_) {
    if (Fault* fault = taint.status->fault(taint.since)) fault->report();
  }
}

void finish_queues(const std::vector<Queue*>& queues) {
  InsideStep::refuse_nesting();
  Progress all;
  SchedulerLock lock;
  for (Queue* queue : queues) {
    all.add(StepHandle{queue->tail(), {}});
    for (const Fence staging_copy : queue->scheduling.staging_copies) all.add(StepHandle{staging_copy, {}});
  }
  lock.unlock();
  all.finish();
  lock.lock();
  for (Queue* queue : queues) {
    resolve_finished(*queue);
    for (const std::shared_ptr<Fault>& fault : queue->scheduling.faults) {
      if (!fault->is_reported()) fault->report();
    }
  }
}

}  // namespace tegula::detail
