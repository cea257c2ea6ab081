// Times the engine's own loops, for `tegula-llm bench` and tegula-bench.
#pragma once

#include <map>

#include "engine/engine.hpp"

namespace tegula::llm {

/// The published shapes of Qwen3 models, by name.
const std::map<std::string, ModelConfig>& qwen3_shapes();

/// Generates exactly `replies` tokens after a made-up prompt.
Generation generate_after(Engine& engine, int64_t tokens, int64_t replies, const Sampling& sampling = {});
/// To the first token, for a prompt of which the cache holds nothing.
double prefill_seconds(Engine& engine, int64_t tokens);
/// The mean of `steps` greedy steps that follow a prompt of `tokens`, with each id brought to the host.
double step_seconds(Engine& engine, int64_t tokens, int64_t steps, const Sampling& sampling = {});
/// The same for a batch of that many sequences, from when the last has its first token. It is the time for each token.
double batch_token_seconds(Engine& engine, int64_t sequences, int64_t tokens, int64_t steps);

}  // namespace tegula::llm
