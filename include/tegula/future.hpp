// The result of work that has been started.
#pragma once

#include <coroutine>
#include <tegula/detail/node.hpp>

namespace tegula {

template <class T = void>
class Future;

namespace detail {

template <class T>
class Awaiter {
 public:
  explicit Awaiter(OutcomePtr outcome) : outcome_(std::move(outcome)) {}
  Awaiter(const Awaiter&) = delete;
  Awaiter(Awaiter&&) noexcept = default;
  Awaiter& operator=(const Awaiter&) = delete;
  /// A coroutine that is destroyed while it waits is never resumed.
  ~Awaiter() {
    if (coroutine_ != nullptr) coroutine_->store(nullptr);
  }

  bool await_ready() const { return outcome::is_known_ready(outcome_); }
  void await_suspend(std::coroutine_handle<> coroutine) {
    coroutine_ = std::make_shared<std::atomic<void*>>(coroutine.address());
    outcome::resume_when_ready(outcome_, coroutine_);
  }
  T await_resume() const { return unbox<T>(outcome::take(outcome_, !std::is_void_v<T>)); }

 private:
  OutcomePtr outcome_;
  std::shared_ptr<std::atomic<void*>> coroutine_;
};

template <class T>
struct Returning {
  void return_value(T result) { value = box(std::move(result)); }
  Box value;
};
template <>
struct Returning<void> {
  void return_void() {}
  Box value;
};

/// The coroutine starts at once, and owns itself.
template <class T>
class Promise : public Returning<T> {
 public:
  Promise() = default;
  Promise(const Promise&) = delete;
  Promise& operator=(const Promise&) = delete;
  /// This runs after the coroutine's locals have been destroyed.
  ~Promise() { outcome::fulfil(*outcome_, std::move(this->value), std::move(error_)); }

  Future<T> get_return_object() { return Future<T>(outcome_); }
  std::suspend_never initial_suspend() noexcept { return {}; }
  std::suspend_never final_suspend() noexcept { return {}; }
  void unhandled_exception() { error_ = std::current_exception(); }

 private:
  OutcomePtr outcome_ = outcome::create();
  std::exception_ptr error_;
};

}  // namespace detail

/// Dropping a future neither waits for its work nor cancels it. A coroutine may return one.
template <class T>
class Future {
 public:
  using promise_type = detail::Promise<T>;

  /// Holds nothing, until another is moved into it.
  Future() = default;
  explicit Future(detail::OutcomePtr outcome) : outcome_(std::move(outcome)) {}
  Future(const Future&) = delete;
  Future& operator=(const Future&) = delete;
  Future(Future&&) noexcept = default;
  Future& operator=(Future&&) noexcept = default;
  ~Future() = default;

  bool valid() const { return outcome_ != nullptr; }
  /// Whether the work has finished, or failed.
  bool is_ready() const { return detail::outcome::is_ready(outcome_); }
  /// Waits, and leaves any failure for `get`.
  void wait() const { detail::outcome::wait(outcome_); }
  /// Waits, then throws the failure or hands over the result, which can be taken once.
  T get() { return detail::unbox<T>(detail::outcome::take(outcome_, !std::is_void_v<T>)); }
  /// As `get`. A coroutine that has to wait resumes on one of Tegula's worker threads.
  detail::Awaiter<T> operator co_await() { return detail::Awaiter<T>(outcome_); }

 private:
  detail::OutcomePtr outcome_;
};

}  // namespace tegula
