// Tracks a set of submitted steps: whether they are over, and whether they failed.
#pragma once

#include "runtime/scheduling/scheduler.hpp"

namespace tegula::detail {

class Progress {
 public:
  [[gnu::hot]] void add(StepHandle&& submitted) {
    fences_.add(submitted.fence);
    if (submitted.taint.status != nullptr) add(std::move(submitted.taint));
  }
  void add(const Progress& other);

  const Fences& fences() const { return fences_; }
  /// Tells the queues that someone may wait for these steps, or no longer will.
  void watch() const {
    for (const auto [queue, step] : fences_) queue->watch(step);
  }
  void unwatch() const {
    for (const auto [queue, step] : fences_) queue->unwatch(step);
  }
  /// Waits, and throws the first failure. If the device is lost, the error says that it could not do `doing`.
  void finish(std::string_view doing = "finish work on the GPU") const;

 private:
  void add(Taint taint);

  Fences fences_;
  std::vector<Taint> taints_;
  std::size_t taints_to_prune_ = 64;
};

/// Waits for the queues' work so far, and throws the first of their failures that has not been thrown.
void finish_queues(const std::vector<Queue*>& queues);

}  // namespace tegula::detail
