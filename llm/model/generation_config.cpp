#include "model/generation_config.hpp"

#include <algorithm>

#include "model/json.hpp"

namespace tegula::llm {
namespace {

constexpr std::size_t max_stop_strings = 256, max_stop_string_bytes = 256;

/// The file, less what the user has asked to ignore.
struct Settings {
  Json file;
  const std::vector<std::string>& ignored;

  Json operator[](const std::string& key) const {
    return std::ranges::count(ignored, key) > 0 ? Json::parse("{}", "")[key] : file[key];
  }
  float number(const char* key, double lowest, double highest, float fallback) const {
    return (*this)[key] ? static_cast<float>((*this)[key].number(lowest, highest)) : fallback;
  }
  int64_t count(const char* key, int64_t lowest, int64_t fallback) const {
    return (*this)[key] ? (*this)[key].integer(lowest, INT64_MAX) : fallback;
  }
};

std::vector<Json> one_or_many(const Json& json) { return !json || json.is_array() ? json.items() : std::vector{json}; }

std::vector<int> ids_in(const Json& json) {
  std::vector<int> ids;
  for (const Json& id : one_or_many(json)) ids.push_back(static_cast<int>(id.integer(0, INT32_MAX)));
  return ids;
}

Sampling read_sampling(const Settings& settings, const GenerationFlags& flags) {
  const bool file_samples = settings["do_sample"].flag();
  const bool flags_sample = flags.temperature ? *flags.temperature > 0 : flags.top_k || flags.top_p || flags.min_p;
  Sampling sampling;
  sampling.repetition_penalty =
      flags.repetition_penalty ? *flags.repetition_penalty : settings.number("repetition_penalty", 1e-3, 1e3, 1);
  if (!flags_sample && (flags.temperature || !file_samples)) return sampling;

  sampling.temperature = flags.temperature ? *flags.temperature : settings.number("temperature", 0, 100, 1);
  sampling.top_k = flags.top_k ? *flags.top_k : settings.count("top_k", 0, file_samples ? 50 : 0);
  sampling.top_p = flags.top_p ? *flags.top_p : settings.number("top_p", 1e-9, 1, 1);
  sampling.min_p = flags.min_p ? *flags.min_p : settings.number("min_p", 0, 1, 0);
  // These two are a file's other ways to ask for greedy decoding, which the flags override.
  if (flags_sample && sampling.temperature == 0) sampling.temperature = 1;
  if (flags_sample && !flags.top_k && sampling.top_k == 1) sampling.top_k = 0;
  return sampling;
}

/// The rest of GenerationConfig's members are about speed, beams or what generate() returns, and change no token.
void refuse_unsupported_generation(const Settings& settings, const Sampling& sampling) {
  const auto refuse = [&](const char* key) {
    settings[key].refuse("this setting is not supported; to generate without it, add --ignore-setting ", key);
  };
  const auto allow_only = [&](const char* key, float neutral) {
    if (settings.number(key, -1e30, 1e30, neutral) != neutral) refuse(key);
  };
  for (const char* key : {"num_beams", "num_return_sequences", "guidance_scale", "encoder_repetition_penalty"})
    allow_only(key, 1);
  for (const char* key : {"no_repeat_ngram_size", "encoder_no_repeat_ngram_size"}) allow_only(key, 0);
  for (const char* key : {"bad_words_ids", "sequence_bias", "force_words_ids", "constraints", "forced_bos_token_id",
                          "forced_eos_token_id", "exponential_decay_length_penalty", "dola_layers",
                          "watermarking_config", "max_time", "assistant_ensemble_weight"}) {
    if (const Json value = settings[key]; value && !(value.is_array() && value.items().empty())) refuse(key);
  }
  for (const char* key : {"token_healing", "force_bos_token_to_be_generated", "is_assistant"}) {
    if (settings[key].flag()) refuse(key);
  }
  if (settings["cache_implementation"].string_or("") == "quantized") refuse("cache_implementation");
  if (sampling.temperature == 0) {
    if (!settings["do_sample"].flag() && settings.count("top_k", -1, 50) > 1) allow_only("penalty_alpha", 0);
  } else if (!sampling.is_greedy()) {
    allow_only("typical_p", 1);
    for (const char* key : {"epsilon_cutoff", "eta_cutoff"}) allow_only(key, 0);
    if (settings["top_h"]) refuse("top_h");
  }
}

}  // namespace

Sampling GenerationConfig::sampling_after(int64_t prompt_tokens) const {
  Sampling result = sampling;
  const auto suppress = [&](const std::vector<int>& ids, int64_t until) {
    if (until <= prompt_tokens) return;
    for (const int id : ids) result.suppressions.push_back({id, until});
  };
  suppress(suppressed_ids, INT64_MAX);
  suppress(suppressed_first_ids, prompt_tokens + 1);
  suppress(end_ids, std::max(min_length, prompt_tokens + std::min<int64_t>(min_tokens, INT32_MAX)));
  return result;
}

GenerationFiles GenerationFiles::read(const std::filesystem::path& folder) {
  const auto file = folder / (is_present(folder / "generation_config.json") ? "generation_config.json" : "config.json");
  return {file, Json::read(folder / "config.json"), Json::read(file)};
}

GenerationConfig GenerationFiles::with(const GenerationFlags& flags) const {
  GenerationConfig config;
  config.file = file;
  const Settings model{model_json, flags.ignored}, settings{settings_json, flags.ignored};
  config.sampling = read_sampling(settings, flags);
  refuse_unsupported_generation(settings, config.sampling);
  config.end_ids = ids_in((settings["eos_token_id"] ? settings : model)["eos_token_id"]);
  config.suppressed_ids = ids_in(settings["suppress_tokens"]);
  config.suppressed_first_ids = ids_in(settings["begin_suppress_tokens"]);
  for (const Json& stop : one_or_many(settings["stop_strings"])) {
    if (stop.string().empty() || stop.string().size() > max_stop_string_bytes)
      stop.refuse("expected 1 to ", max_stop_string_bytes, " bytes");
    if (config.stop_strings.size() == max_stop_strings) stop.refuse("the limit is ", max_stop_strings, " strings");
    config.stop_strings.push_back(stop.string());
  }
  // As in transformers, a limit on the reply replaces that on the whole.
  config.max_tokens = flags.max_tokens ? *flags.max_tokens : settings.count("max_new_tokens", 1, INT64_MAX);
  if (config.max_tokens == INT64_MAX) config.max_length = settings.count("max_length", 1, INT64_MAX);
  config.min_tokens = settings.count("min_new_tokens", 0, 0);
  if (!settings["min_new_tokens"]) config.min_length = settings.count("min_length", 0, 0);
  return config;
}

}  // namespace tegula::llm
