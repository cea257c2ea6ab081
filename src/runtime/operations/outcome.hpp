// The shared state of a future. It is fulfilled once its value is known and all its steps have been submitted. It is
// ready once those steps are over.
#pragma once

#include <condition_variable>
#include <mutex>
#include <tegula/detail/node.hpp>

#include "runtime/scheduling/progress.hpp"
#include "runtime/scheduling/workers.hpp"

namespace tegula::detail {

class Outcome {
 public:
  Outcome();
  /// The outcome of one step, which is fulfilled from the start.
  explicit Outcome(StepHandle&& submitted);
  Outcome(const Outcome&) = delete;
  Outcome& operator=(const Outcome&) = delete;
  /// Prints an error that nobody has seen.
  ~Outcome();

  void fulfil(Box value, std::exception_ptr error, Progress progress);
  bool is_fulfilled() const { return is_fulfilled_.load(std::memory_order_acquire); }
  /// Throws if it can never be fulfilled, because the thread that would have done so was lost in a fork.
  void refuse_if_abandoned() const;
  void wait_until_fulfilled();
  /// The job runs on a worker thread.
  void when_fulfilled(workers::Job job);

  // These need it to be fulfilled.
  const Progress& progress() const { return progress_; }
  void throw_if_failed();
  const Box& value() const { return value_; }
  Box take_value();

 private:
  std::atomic<bool> is_fulfilled_{false};
  std::atomic<bool> is_error_seen_{false};
  int generation_ = 0;
  std::mutex mutex_;
  std::unique_ptr<std::condition_variable> fulfilled_;  // made for the first thread that blocks
  std::vector<workers::Job> waiters_;
  Box value_;
  std::exception_ptr error_;
  Progress progress_;
};

}  // namespace tegula::detail
