// Turns token ids into more token ids, on one device, with a KV cache that lasts from one call to the next.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <tegula/device.hpp>
#include <tegula/error.hpp>
#include <vector>

#include "model/checkpoint.hpp"
#include "model/config.hpp"
#include "model/generation_config.hpp"

namespace tegula::llm {

struct EngineOptions {
  int64_t context = 4096;   // tokens in a prompt and its reply together
  int64_t real_tokens = 0;  // ids from here up are padding, and never picked; 0 if there is none
};

struct RandomWeights {};

enum class Stop { caller, max_tokens, context };

struct Generation {
  Stop stop{};
  int64_t reused_tokens = 0;  // of the prompt, which the cache held already
  double seconds_to_first_token = 0;
  double seconds_after_first_token = 0;
};

class Engine {
 public:
  /// Refuses a checkpoint that lacks a tensor or does not fit the device, before it loads anything.
  Engine(const Device& device, const ModelConfig& config, const Checkpoint& checkpoint, const EngineOptions& options);
  /// In bf16, for measuring speed.
  Engine(const Device& device, const ModelConfig& config, RandomWeights, const EngineOptions& options);
  ~Engine();

  int64_t vocabulary() const;
  /// Of the matrices that a decode step reads.
  int64_t step_bytes() const;
  /// Empties the cache.
  void forget();

  /// `prompt` is the whole conversation so far, and only what differs from the cache is computed. `on_token` gets each
  /// new id, and returns whether to go on. `is_cancelled`, if given, is asked between the chunks of the prompt.
  /// Where the best logit is NaN or infinite, it throws a tg::Error.
  Generation generate(std::span<const int> prompt, const Sampling& sampling, int64_t max_tokens,
                      const std::function<bool(int)>& on_token, const std::function<bool()>& is_cancelled = {});

  /// The logits from which the token after `tokens` would be picked. If the cache holds all but the last, this is one
  /// decode step.
  std::vector<float> logits_after(std::span<const int> tokens);

  /// Launches every kernel that any call could, on meaningless tokens. It is for making a bundle.
  void launch_every_kernel();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tegula::llm
