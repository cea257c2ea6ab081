// Some steps that have been submitted: when they are over, and whether they failed.
#pragma once

#include "runtime/scheduling/scheduler.hpp"

namespace tegula::detail {

class Progress {
 public:
  void add(Receipt&& receipt) {
    fences_.add(receipt.fence);
    if (receipt.doubt.status != nullptr) add(std::move(receipt.doubt));
  }
  void add(const Progress& other);

  const Fences& fences() const { return fences_; }
  /// Says that someone may wait for these steps, or no longer will.
  void watch() const {
    for (const auto [queue, step] : fences_) queue->watch(step);
  }
  void unwatch() const {
    for (const auto [queue, step] : fences_) queue->unwatch(step);
  }
  /// Waits, and throws the first failure. `doing` words the error if the device is lost.
  void finish(std::string_view doing = "finish work on the GPU") const;

 private:
  void add(Doubt doubt);

  Fences fences_;
  std::vector<Doubt> doubts_;
  std::size_t doubts_to_prune_ = 64;
};

/// Waits for the queues' work so far, and throws the first of their failures that has not been thrown.
void finish_queues(const std::vector<Queue*>& queues);

}  // namespace tegula::detail
