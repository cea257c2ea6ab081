// A thread-safe map whose values are each made once, however many threads ask at the same time.
#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace tegula::detail {

template <class Value>
class OnceMap {
 public:
  /// The value for `key`, from `make()` if it is new; it lives as long as the map. `make` runs outside the lock.
  /// If it throws, every thread that was waiting gets the exception, and a later call tries again.
  template <class Make>
  const Value& get(const std::string& key, Make&& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) {
      const std::shared_future<Value> entry = found->second;
      lock.unlock();
      return entry.get();
    }
    std::promise<Value> promise;
    const std::shared_future<Value> entry = promise.get_future().share();
    entries_.emplace(key, entry);
    lock.unlock();
    try {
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
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_future<Value>> entries_;
};

/// Appends a number's bytes to a key.
template <class Number>
void append_bytes(std::string& key, const Number& number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

}  // namespace tegula::detail
