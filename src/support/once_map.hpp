// A thread-safe map whose values are each made once, however many threads ask at the same time.
#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "support/float_environment.hpp"
#include "support/threads.hpp"

namespace tegula::detail {

template <class Value>
class OnceMap {
 public:
  /// The value for `key`, from `make()` if it is new; it lives as long as the map. `make` runs outside the lock.
  /// If it throws, every thread that was waiting gets the exception, and a later call tries again.
  /// It runs in the default floating-point environment, so that no value depends on who asked first.
  template <class Make>
  const Value& get(const std::string& key, Make&& make) {
    const FiniteWait wait;
    std::unique_lock lock(mutex_held_across_fork());
    if (const auto found = entries_.find(key); found != entries_.end() && !found->second.is_abandoned()) {
      const std::shared_future<Value> entry = found->second.value;
      lock.unlock();
      return entry.get();
    }
    std::promise<Value> promise;
    const std::shared_future<Value> entry = promise.get_future().share();
    entries_.insert_or_assign(key, Entry{entry, fork_generation()});
    lock.unlock();
    try {
      const DefaultFloatEnvironment arithmetic;
      promise.set_value(make());
    } catch (...) {
      lock.lock();
      entries_.erase(key);
      promise.set_exception(std::current_exception());
      throw;
    }
    return entry.get();
  }

 private:
  struct Entry {
    std::shared_future<Value> value;
    int generation;

    /// Whether the thread that was making the value was lost in a fork.
    bool is_abandoned() const {
      return generation != fork_generation() && value.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
    }
  };

  std::unordered_map<std::string, Entry> entries_;
};

/// Appends a number's bytes to a key.
template <class Number>
void append_bytes(std::string& key, const Number& number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

}  // namespace tegula::detail
