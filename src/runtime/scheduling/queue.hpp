// A queue runs steps in order on one device, and a fence names one of those steps.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "support/integers.hpp"

namespace tegula::detail {

class Backend;
class Queue;
class Status;
struct Fault;

/// Steps count from 1. An empty fence is finished.
struct Fence {
  Queue* queue = nullptr;
  u64 step = 0;

  /// Uses only what is already known, and does not query the device.
  [[gnu::hot]] bool is_finished() const;
};

/// A set of fences, which keeps only the latest for each queue.
class Fences {
 public:
  inline void add(Fence fence);
  void add(const Fences& others) {
    for (const Fence fence : others) add(fence);
  }

  void clear() {
    many_.clear();
    count_ = 0;
  }

  const Fence* begin() const { return many_.empty() ? few_.data() : many_.data(); }
  const Fence* end() const { return begin() + count_; }
  bool empty() const { return count_ == 0; }

  bool are_finished() const;
  bool poll() const;
  void wait() const;

 private:
  void add_to_others(Fence fence);

  std::array<Fence, 2> few_{};
  std::vector<Fence> many_;
  std::size_t count_ = 0;
};

/// The scheduler's state for one queue. The scheduler's lock guards it.
struct SchedulingState {
  enum class Role : std::uint8_t { pooled, stream, spare } role = Role::pooled;
  u64 last_used = 0;
  /// The last step that may block indefinitely, such as foreign work. Unrelated work should not queue behind it.
  u64 blocked_until = 0;
  /// The first kernel of the dependent-launch chain at the tail. It is above `issued` if the last step is in no chain.
  u64 chain_start = 1;
  /// How many of its owner's calls are lending a borrowed stream. Meanwhile it can be treated as our own.
  int loans = 0;
  Fences dependencies;
  Fences staging_copies;  // host steps that complete this queue's staged copies
  std::deque<std::shared_ptr<Status>> unresolved;
  std::vector<std::shared_ptr<Fault>> faults;
};

/// Queues are recycled and never destroyed, so a fence is always safe to use. Any thread may call any member, unless
/// its comment asks for the scheduler's lock.
class Queue {
 public:
  /// It needs the scheduler's lock.
  explicit Queue(Backend& backend);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  Backend& backend() const { return backend_; }
  Fence tail() { return {this, issued()}; }
  u64 issued() const { return issued_.load(std::memory_order_acquire); }
  u64 finished() const { return finished_.load(std::memory_order_acquire); }
  bool is_drained() const { return finished() >= issued(); }

  /// Whether the step is over: finished, or lost with its device.
  virtual bool poll(u64 step) noexcept = 0;
  virtual void wait(u64 step) noexcept = 0;
  virtual void throw_if_lost(std::string_view /*doing*/) const {}

  /// Whether it wraps another library's stream, which gets that library's work too.
  virtual bool is_borrowed() const { return false; }
  virtual bool has_others_work() const { return false; }

  /// On a GPU, records an event, so that the steps so far can be waited for without later ones.
  virtual void record_event() noexcept {}
  /// Whether the step can be waited for without waiting for the queue's last step.
  virtual bool can_wait_separately(u64 step) { return step < issued(); }
  /// Hints that someone may wait for this step, so that an event is recorded before the next one. If threads race on
  /// the hint, a wait just includes some later kernels.
  void watch(u64 step) {
    if (watched_.load(std::memory_order_relaxed) < step) watched_.store(step, std::memory_order_relaxed);
  }
  void unwatch(u64 step) {
    if (watched_.load(std::memory_order_relaxed) == step) watched_.store(0, std::memory_order_relaxed);
  }
  bool is_tail_watched() const { return watched_.load(std::memory_order_relaxed) == issued(); }

  // These need the scheduler's lock.
  /// In the child of a fork: ends the steps in flight without running them.
  virtual void abandon_steps() = 0;
  /// Makes later steps wait for a fence of another queue.
  virtual void add_dependency(Fence fence) = 0;

  u64 count_step() {
    issued_.store(issued() + 1, std::memory_order_release);
    return issued();
  }
  SchedulingState scheduling;

 protected:
  void note_finished(u64 step) { raise(finished_, step); }

 private:
  static void raise(std::atomic<u64>& counter, u64 to) {
    for (u64 seen = counter.load(); seen < to && !counter.compare_exchange_weak(seen, to);) {
    }
  }

  Backend& backend_;
  std::atomic<u64> issued_{0};
  std::atomic<u64> finished_{0};
  std::atomic<u64> watched_{0};
};

/// The queues of every device. It needs the scheduler's lock.
const std::vector<Queue*>& all_queues();

inline bool Fence::is_finished() const { return queue == nullptr || queue->finished() >= step; }

[[gnu::always_inline]] inline void Fences::add(Fence fence) {
  if (fence.is_finished()) return;
  if (count_ == 0 || (count_ == 1 && few_[0].queue == fence.queue)) {
    few_[0] = {fence.queue, count_ == 0 ? fence.step : std::max(fence.step, few_[0].step)};
    count_ = 1;
  } else {
    add_to_others(fence);
  }
}

}  // namespace tegula::detail
