// One context on one card, with its pools of events and failure records.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/target.hpp"
#include "support/integers.hpp"

namespace tegula::detail::cuda {

using Event = std::shared_ptr<EventState>;

// These two mirror prelude/base.cuh.
struct FailureRecord {
  u64 check = 0;  // counted from 1
  i64 index = 0;
  i64 count = 0;
  u64 node = 0;
};

struct FailureSlot {
  DevicePointer claim = nullptr;
  FailureRecord* record = nullptr;
  u64 tag = 0;
  u64 node = 0;
};

class Gpu {
 public:
  /// Takes the primary context if `given` is null. Throws an Error if the card is not supported.
  Gpu(const Driver& loaded, int card, Context given);

  [[nodiscard]] ContextScope enter() const { return {driver, context}; }

  [[nodiscard]] RelaxedScope enter_relaxed() const { return {driver, context}; }

  // These need the context to be current.
  /// Returns null on failure, with the reason in `result`.
  Event take_event(Result& result);
  /// The slot has a cleared record in pinned memory, and a tag that its claim has never held.
  std::shared_ptr<const FailureSlot> take_failure_slot();
  /// Loads a cubin or PTX. An Error says what could not be done, with the driver's log.
  Module load_module(const std::string& image, std::string_view doing);

  /// Whether any module that was loaded can print.
  bool may_print() const { return may_print_; }

  const Driver& driver;
  const int ordinal;
  std::string name;
  std::string description;
  Target target;
  int multiprocessors = 0;
  Context context;

 private:
  std::atomic<bool> may_print_{false};
  std::mutex mutex_;
  std::vector<EventHandle> spare_events_;
  std::vector<FailureSlot> spare_slots_;
};

}  // namespace tegula::detail::cuda
