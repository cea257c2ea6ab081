// Turns many requests' token ids into more token ids, on one device. A scheduler plans each step, a block manager finds
// its pages of the KV cache, and a model runner computes it. One thread at a time may use an engine.
#pragma once

#include <memory>
#include <span>
#include <tegula/device.hpp>
#include <tegula/error.hpp>

#include "engine/request.hpp"
#include "model/checkpoint.hpp"
#include "model/config.hpp"

namespace tegula::llm {

struct RandomWeights {};

/// One program merges all of a head's pages.
inline constexpr int64_t max_context = 1 << 18;
inline constexpr int64_t max_batch = 1024;

class Engine {
 public:
  /// Refuses a checkpoint that lacks a tensor or does not fit the device, before it loads anything.
  Engine(const Device& device, const ModelConfig& config, const Checkpoint& checkpoint, const EngineOptions& options);
  /// In bf16, or quantised as the config says, for measuring speed.
  Engine(const Device& device, const ModelConfig& config, RandomWeights, const EngineOptions& options);
  ~Engine();

  int64_t vocabulary() const;
  /// Of the weights that one sequence's decode step reads.
  int64_t step_bytes() const;
  /// Of one token's keys and values.
  int64_t token_bytes() const;
  EngineStats stats() const;
  /// Empties the cache.
  void forget();

  /// Queues a request. It throws if the prompt is empty, is longer than the context or has an unknown id.
  void add(Request request);
  /// Starts the next step, and delivers the tokens of one that has ended. Returns whether there is more to do. If the
  /// device fails, every request ends with that failure, which is then thrown.
  bool step();

  /// Runs one request to its end, and throws its failure. It takes the place of `on_end`.
  Generation generate(Request request);
  /// The logits from which the token after `tokens` would be picked. No other request may be under way. If the cache
  /// holds all but the last token, this is one decode step.
  std::vector<float> logits_after(std::span<const int> tokens);

  /// Compiles the kernels and captures the graphs of a few sizes of batch, so that no request will wait for them.
  /// Returns whether any are left.
  bool warm_up();
  /// Launches every kernel that any request could, on meaningless tokens. It is for making a bundle.
  void launch_every_kernel();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tegula::llm
