#include "runtime/operations/outcome.hpp"

#include <coroutine>
#include <cstdio>

#include "runtime/scheduling/process.hpp"
#include "support/text.hpp"
#include "support/threads.hpp"

namespace tegula::detail {

Outcome::Outcome() : generation_(fork_generation()) {}

[[gnu::hot]] Outcome::Outcome(StepHandle&& submitted) : is_fulfilled_(true) {
  progress_.add(std::move(submitted));
  progress_.watch();
}

[[gnu::hot]] Outcome::~Outcome() {
  progress_.unwatch();
  if (!error_ || is_error_seen_) return;
  std::fprintf(stderr, "tegula: work failed, and its future was dropped unread: %s\n", message_of(error_).c_str());
}

void Outcome::fulfil(Box value, std::exception_ptr error, Progress progress) {
  progress.watch();
  std::unique_lock lock(mutex_);
  value_ = std::move(value);
  error_ = std::move(error);
  progress_ = std::move(progress);
  is_fulfilled_.store(true, std::memory_order_release);
  std::vector<workers::Job> waiters = std::move(waiters_);
  if (fulfilled_ != nullptr) fulfilled_->notify_all();
  lock.unlock();
  for (workers::Job& job : waiters) workers::post(std::move(job));
}

void Outcome::refuse_if_abandoned() const {
  if (!is_fulfilled() && generation_ != fork_generation()) std::rethrow_exception(abandoned_at_fork());
}

void Outcome::wait_until_fulfilled() {
  if (is_fulfilled()) return;
  refuse_if_abandoned();
  std::unique_lock lock(mutex_);
  if (fulfilled_ == nullptr) fulfilled_ = std::make_unique<std::condition_variable>();
  fulfilled_->wait(lock, [&] { return is_fulfilled(); });
}

void Outcome::when_fulfilled(workers::Job job) {
  std::unique_lock lock(mutex_);
  if (!is_fulfilled()) return waiters_.push_back(std::move(job));
  lock.unlock();
  workers::post(std::move(job));
}

void Outcome::throw_if_failed() {
  is_error_seen_ = true;
  if (error_) std::rethrow_exception(error_);
}

Box Outcome::take_value() {
  const std::lock_guard lock(mutex_);
  if (value_ == nullptr) fail("this future's result has been taken already");
  return std::move(value_);
}

namespace outcome {
namespace {

Outcome& of(const OutcomePtr& outcome) {
  if (outcome == nullptr) fail("this future is empty, or has been moved from");
  return *outcome;
}

}  // namespace

OutcomePtr create() { return std::make_shared<Outcome>(); }

void fulfil(Outcome& outcome, Box value, std::exception_ptr error) noexcept {
  outcome.fulfil(std::move(value), std::move(error), {});
}

bool is_ready(const OutcomePtr& outcome) {
  of(outcome).refuse_if_abandoned();
  return outcome->is_fulfilled() && outcome->progress().fences().poll();
}

bool is_known_ready(const OutcomePtr& outcome) {
  return of(outcome).is_fulfilled() && outcome->progress().fences().are_finished();
}

void wait(const OutcomePtr& outcome) {
  InsideStep::refuse_nesting();
  of(outcome).wait_until_fulfilled();
  outcome->progress().fences().wait();
}

Box take(const OutcomePtr& outcome, bool has_value) {
  wait(outcome);
  outcome->throw_if_failed();
  outcome->progress().finish();
  return has_value ? outcome->take_value() : nullptr;
}

void resume_when_ready(OutcomePtr outcome, std::shared_ptr<std::atomic<void*>> coroutine) {
  InsideStep::refuse_nesting();
  if (!outcome->is_fulfilled()) {
    outcome->refuse_if_abandoned();
    outcome->when_fulfilled([outcome, coroutine] { resume_when_ready(outcome, coroutine); });
    return;
  }
  workers::post_after(outcome->progress().fences(), [coroutine = std::move(coroutine)] {
    if (void* address = coroutine->exchange(nullptr)) std::coroutine_handle<>::from_address(address).resume();
  });
}

}  // namespace outcome
}  // namespace tegula::detail
