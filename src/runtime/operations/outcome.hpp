// What becomes of one run. First it is fulfilled: its value is known, and all its steps have been submitted. Later it
// is ready: those steps are over.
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
  /// Of one step, and fulfilled.
  explicit Outcome(Receipt&& receipt);
  Outcome(const Outcome&) = delete;
  Outcome& operator=(const Outcome&) = delete;
  /// Prints an error that nobody has seen.
  ~Outcome();

  void fulfil(Box value, std::exception_ptr error, Progress progress);
  bool is_fulfilled() const { return is_fulfilled_.load(std::memory_order_acquire); }
  /// Throws if it never will be, since it was another thread's to fulfil when this process was forked.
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
