#include "server/engine_thread.hpp"

#include <utility>

namespace tegula::llm {

EngineThread::EngineThread(Engine& engine, std::function<void()> on_failure)
    : engine_(engine), on_failure_(std::move(on_failure)), stats_(engine.stats()), thread_([this] { run(); }) {}

EngineThread::~EngineThread() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  wakes_.notify_one();
  thread_.join();
}

void EngineThread::add(std::vector<Request> requests) {
  {
    const std::scoped_lock lock(mutex_);
    for (Request& request : requests) arrivals_.push_back(std::move(request));
  }
  wakes_.notify_one();
}

EngineStats EngineThread::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

std::optional<std::string> EngineThread::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void EngineThread::run() {
  for (bool is_busy = false;;) {
    std::unique_lock lock(mutex_);
    stats_ = engine_.stats();
    wakes_.wait(lock, [&] { return is_busy || is_cold_ || is_ending_ || !arrivals_.empty(); });
    if (is_ending_ && !is_busy && arrivals_.empty()) return;
    std::vector<Request> arrivals = std::exchange(arrivals_, {});
    lock.unlock();
    try {
      if (!is_busy && arrivals.empty()) {
        is_cold_ = engine_.warm_up();
      } else {
        is_busy = work(arrivals);
      }
    } catch (const std::exception& error) {
      is_busy = is_cold_ = false;
      lock.lock();
      failure_ = error.what();
      lock.unlock();
      on_failure_();
    }
  }
}

bool EngineThread::work(std::vector<Request>& arrivals) {
  const std::optional<std::string> cause = failure();
  for (Request& request : arrivals)
    cause ? request.on_end({.stop = Stop::failure, .failure = *cause}) : engine_.add(std::move(request));
  return !cause && engine_.step();
}

}  // namespace tegula::llm
