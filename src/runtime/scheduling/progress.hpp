// Some steps that have been submitted: when they are over, and whether they failed.
#pragma once

#include "runtime/scheduling/scheduler.hpp"

namespace tegula::detail {

class Progress {
 public:
  void add(Receipt&& receipt) {
    tickets_.add(receipt.ticket);
    if (receipt.doubt.verdict != nullptr) add(std::move(receipt.doubt));
  }
  void add(const Progress& other);

  const Tickets& tickets() const { return tickets_; }
  /// Says that someone may wait for these steps, or no longer will.
  void watch() const {
    for (const auto [lane, step] : tickets_) lane->watch(step);
  }
  void unwatch() const {
    for (const auto [lane, step] : tickets_) lane->unwatch(step);
  }
  /// Waits, and throws the first failure. `doing` words the error if the device is lost.
  void finish(std::string_view doing = "finish work on the GPU") const;

 private:
  void add(Doubt doubt);

  Tickets tickets_;
  std::vector<Doubt> doubts_;
  std::size_t doubts_to_prune_ = 64;
};

/// Waits for the lanes' work so far, and throws the first of their failures that has not been thrown.
void finish_lanes(const std::vector<Lane*>& lanes);

}  // namespace tegula::detail
