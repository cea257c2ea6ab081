// Runs an engine on a thread of its own, for requests from any other.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "engine/engine.hpp"

namespace tegula::llm {

class EngineThread {
 public:
  /// If the device fails, so do all requests, later ones too, and `on_failure` is called.
  EngineThread(Engine& engine, std::function<void()> on_failure);
  EngineThread(const EngineThread&) = delete;
  EngineThread& operator=(const EngineThread&) = delete;
  /// Waits for the requests to end.
  ~EngineThread();

  /// Their prompts must be valid.
  void add(std::vector<Request> requests);
  EngineStats stats() const;
  std::optional<std::string> failure() const;

 private:
  void run();
  bool work(std::vector<Request>& arrivals);

  Engine& engine_;
  std::function<void()> on_failure_;
  bool is_cold_ = true;
  mutable std::mutex mutex_;
  std::condition_variable wakes_;
  std::vector<Request> arrivals_;
  EngineStats stats_;
  std::optional<std::string> failure_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace tegula::llm
