#include "engine/speed.hpp"

#include <chrono>
#include <cmath>

namespace tegula::llm {
namespace {

ModelConfig qwen3(int64_t layers, int64_t hidden, int64_t heads, int64_t intermediate) {
  std::vector<float> frequencies(64);
  for (int i = 0; i < 64; ++i) frequencies[i] = static_cast<float>(std::pow(1e6, -i / 64.));
  return {.layers = layers,
          .hidden = hidden,
          .heads = heads,
          .kv_heads = 8,
          .head_size = 128,
          .intermediate = intermediate,
          .vocabulary = 151936,
          .max_positions = 40960,
          .has_qk_norm = true,
          .has_tied_embeddings = hidden < 4096,
          .rope_frequencies = frequencies};
}

std::vector<int> made_up_prompt(const Engine& engine, int64_t tokens, int64_t which = 0) {
  std::vector<int> prompt(tokens);
  for (int64_t i = 0; i < tokens; ++i) prompt[i] = static_cast<int>((i * 7919 + which) % engine.vocabulary());
  return prompt;
}

ModelConfig qwen3_30b_a3b() {
  ModelConfig config = qwen3(48, 2048, 32, 6144);
  config.kv_heads = 4;
  config.has_tied_embeddings = false;
  config.experts = {.count = 128, .chosen = 8, .intermediate = 768, .normalizes = true};
  return config;
}

}  // namespace

Generation generate_after(Engine& engine, int64_t tokens, int64_t replies, const Sampling& sampling) {
  const Generation result = engine.generate({made_up_prompt(engine, tokens), sampling, replies});
  if (result.stop != Stop::max_tokens) throw Error("the context is too short for this measurement");
  return result;
}

const std::map<std::string, ModelConfig>& qwen3_shapes() {
  static const std::map<std::string, ModelConfig> shapes{
      {"Qwen3-0.6B", qwen3(28, 1024, 16, 3072)}, {"Qwen3-1.7B", qwen3(28, 2048, 16, 6144)},
      {"Qwen3-4B", qwen3(36, 2560, 32, 9728)},   {"Qwen3-8B", qwen3(36, 4096, 32, 12288)},
      {"Qwen3-14B", qwen3(40, 5120, 40, 17408)}, {"Qwen3-32B", qwen3(64, 5120, 64, 25600)},
      {"Qwen3-30B-A3B", qwen3_30b_a3b()}};
  return shapes;
}

double prefill_seconds(Engine& engine, int64_t tokens) {
  engine.forget();
  return generate_after(engine, tokens, 1).seconds_to_first_token;
}

double step_seconds(Engine& engine, int64_t tokens, int64_t steps, const Sampling& sampling) {
  return generate_after(engine, tokens, steps + 1, sampling).seconds_after_first_token / static_cast<double>(steps);
}

double batch_token_seconds(Engine& engine, int64_t sequences, int64_t tokens, int64_t steps) {
  // With their prompts in the cache, all begin in one step.
  for (int64_t i = 0; i < sequences; ++i) engine.generate({made_up_prompt(engine, tokens, i)});
  const int64_t begun = engine.stats().generated_tokens + sequences;
  for (int64_t i = 0; i < sequences; ++i) engine.add({made_up_prompt(engine, tokens, i), {}, steps + 1});
  while (engine.stats().generated_tokens < begun && engine.step()) continue;
  const auto start = std::chrono::steady_clock::now();
  while (engine.step()) continue;
  if (engine.stats().generated_tokens != begun + sequences * steps)
    throw Error("a reply of this measurement was cut short");
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(sequences * steps);
}

}  // namespace tegula::llm
