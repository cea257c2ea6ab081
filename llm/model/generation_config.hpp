// How a model's files, and the flags that override them, say that tokens are picked and that a reply ends.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/json.hpp"

namespace tegula::llm {

/// A token that is not picked while the prompt and reply together are shorter than `until`.
struct Suppression {
  int id;
  int64_t until;
};

struct Sampling {
  float temperature = 0;  // 0 is greedy
  int64_t top_k = 0;      // 0 is no limit
  float top_p = 1;
  uint64_t seed = 0;
  float min_p = 0;
  float repetition_penalty = 1;
  std::vector<Suppression> suppressions = {};
  // OpenAI's, which count only the reply's tokens. They are subtracted from the logits, and the biases are added.
  float presence_penalty = 0, frequency_penalty = 0;
  std::vector<std::pair<int, float>> biases = {};

  bool is_greedy() const { return temperature == 0 || top_k == 1; }
  bool adjusts_logits() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0 || !suppressions.empty() ||
           !biases.empty();
  }
};

struct GenerationFlags {
  std::optional<float> temperature, top_p, min_p, repetition_penalty;
  std::optional<int64_t> top_k, max_tokens;
  std::vector<std::string> ignored;  // names of the file's settings
};

struct GenerationConfig {
  std::filesystem::path file;
  Sampling sampling;  // without its suppressions, which depend on the prompt
  std::vector<int> end_ids, suppressed_ids, suppressed_first_ids;
  std::vector<std::string> stop_strings;
  // Of the reply, and of the prompt and reply together.
  int64_t min_tokens = 0, max_tokens = INT64_MAX;
  int64_t min_length = 0, max_length = INT64_MAX;

  Sampling sampling_after(int64_t prompt_tokens) const;
};

/// A model's generation_config.json, or without one its config.json.
struct GenerationFiles {
  static GenerationFiles read(const std::filesystem::path& folder);
  /// It refuses a setting that would change the tokens that transformers picks, and that the engine lacks.
  GenerationConfig with(const GenerationFlags& flags) const;

  std::filesystem::path file;
  Json model_json, settings_json;
};

inline GenerationConfig read_generation_config(const std::filesystem::path& folder, const GenerationFlags& flags = {}) {
  return GenerationFiles::read(folder).with(flags);
}

}  // namespace tegula::llm
