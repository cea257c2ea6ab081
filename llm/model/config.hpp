// What config.json says, in one form for every architecture and version of transformers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace tegula::llm {

/// How a checkpoint stores its linear layers.
struct Quantization {
  enum class Method { none, fp8, awq, gptq, gptq_v2 };
  Method method = Method::none;
  int bits = 0;
  int64_t group = 0;       // the numbers of a row that share a scale; 0 if all do
  int64_t block_rows = 1;  // the rows that share it
};

struct Experts {
  int64_t count = 0, chosen = 0;
  int64_t intermediate = 0;
  bool normalizes = false;  // whether the chosen experts' probabilities are divided by their sum
  std::vector<int64_t> dense_layers = {};
};

struct ModelConfig {
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;   // divides heads
  int64_t head_size = 0;  // even, and 256 at most
  int64_t intermediate = 0;
  int64_t vocabulary = 0;  // rows of the embedding table, padding included
  int64_t max_positions = 0;
  float norm_epsilon = 1e-6f;
  bool has_qk_norm = false;  // Qwen3 has, Llama has not
  bool has_tied_embeddings = false;
  std::vector<float> rope_frequencies;  // head_size / 2 of them, already scaled as the model asks
  float rope_scale = 1;                 // YaRN's factor on the sines and cosines
  bool has_qkv_bias = false;            // Qwen2 has
  std::vector<int64_t> windows = {};    // for each layer, or empty if none has one
  Experts experts = {};
  Quantization quantization = {};

  /// How many of the latest keys a query sees, its own included; 0 if all.
  int64_t window(int64_t layer) const { return windows.empty() ? 0 : windows[layer]; }
  bool has_experts(int64_t layer) const {
    return experts.count > 0 && std::ranges::count(experts.dense_layers, layer) == 0;
  }
};

/// Throws a tg::Error that names the file, for one that is damaged or asks for what the engine cannot do.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace tegula::llm
