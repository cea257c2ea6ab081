// What config.json says, in one form for every architecture and version of transformers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace tegula::llm {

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
};

/// Throws a tg::Error that names the file, for one that is damaged or asks for what the engine cannot do.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace tegula::llm
