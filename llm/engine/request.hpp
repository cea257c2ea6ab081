// What a caller asks of the engine, and what it gets back.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/generation_config.hpp"

namespace tegula::llm {

/// Stands in for the token where the best logit is NaN or infinite.
inline constexpr int no_token = -1;
inline constexpr int max_top_logprobs = 20;

struct Candidate {
  int id = no_token;
  float logprob = 0;  // the model's own, before penalties, temperature and cuts
};

struct Token : Candidate {
  std::vector<Candidate> likeliest = {};
};

enum class Stop { caller, max_tokens, context, failure };

struct Generation {
  Stop stop{};
  int64_t reused_tokens = 0;  // of the prompt, which the cache held already
  double seconds_to_first_token = 0;
  double seconds_after_first_token = 0;
  std::string failure = {};
};

/// Its functions are called inside Engine::step, and any of them may be empty.
struct Request {
  std::vector<int> prompt;
  Sampling sampling = {};
  int64_t max_tokens = 1;
  /// With a number here, each token has its logprob, and that many of the likeliest tokens.
  std::optional<int> top_logprobs = {};

  /// Returns whether to go on.
  std::function<bool(const Token&)> on_token = {};
  /// Is asked before each step.
  std::function<bool()> is_cancelled = {};
  /// Gets how many of the prompt's tokens have been read, after each chunk but the last.
  std::function<void(int64_t)> on_progress = {};
  /// Is called exactly once, and last.
  std::function<void(const Generation&)> on_end = {};
};

struct EngineOptions {
  int64_t context = 4096;     // tokens in a prompt and its reply together
  int64_t real_tokens = 0;    // ids from here up are padding, and never picked; 0 if there is none
  int64_t max_sequences = 1;  // in one step
  int64_t step_tokens = 0;    // the most that one step reads; 0 chooses for the device
  int64_t cache_tokens = 0;   // at least the context; 0 takes what the sequences could use, as far as memory allows
  int quantize_bits = 0;      // 4 or 8 quantises the weights as they are loaded
};

struct EngineStats {
  int64_t running = 0, waiting = 0;
  int64_t pages = 0, pages_in_use = 0;
  // These count from the start.
  int64_t steps = 0, preemptions = 0;
  int64_t prompt_tokens = 0, reused_tokens = 0, generated_tokens = 0;
};

}  // namespace tegula::llm
