#include "model/config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/json.hpp"

namespace tegula::llm {
namespace {

constexpr int64_t max_layers = 1024;
constexpr int64_t max_heads = 1024;
constexpr int64_t max_width = 1 << 20;
constexpr int64_t max_vocabulary = 1 << 22;
constexpr int64_t max_position_count = 1 << 30;
constexpr double full_turn = 2 * std::numbers::pi;

void refuse_unsupported(const Json& json, bool is_qwen, int64_t layers) {
  for (const Json& name : json["architectures"].items()) {
    if (name.string() != (is_qwen ? "Qwen3ForCausalLM" : "LlamaForCausalLM")) {
      name.refuse("only causal language models are supported");
    }
  }
  if (json["quantization_config"]) json["quantization_config"].refuse("use a model with bf16, f16 or f32 weights");
  if (!json["is_causal"].flag(true)) json["is_causal"].refuse("only causal attention is supported");
  if (!json["per_layer_config"].members().empty()) json["per_layer_config"].refuse("all layers must be alike");
  if (json["configuration_files"]) json["configuration_files"].refuse("only config.json is read");
  if (json["transformers_weights"])
    json["transformers_weights"].refuse("only model.safetensors, or the shards in its index, are read");
  for (const char* key : {"num_experts", "num_local_experts"}) {
    if (json[key]) json[key].refuse("mixtures of experts are not supported");
  }
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (json[key].flag()) json[key].refuse("biases are not supported");
  }
  const std::string activation = json["hidden_act"].string_or("silu");
  if (activation != "silu" && activation != "swish") json["hidden_act"].refuse("only silu is supported");
  if (json["rope_interleaved"].flag()) json["rope_interleaved"].refuse("interleaved rotation is not supported");

  for (const Json& type : json["layer_types"].items()) {
    if (type.string() != "full_attention") type.refuse("sliding windows are not supported");
  }
  // Qwen3's configs name a window even when it is off, or begins after the last layer.
  const Json window = json[is_qwen ? "use_sliding_window" : "sliding_window"];
  const Json full_layers = json["max_window_layers"];
  if (is_qwen ? window.flag() && (!full_layers || full_layers.integer(0, INT32_MAX) < layers) : bool(window)) {
    window.refuse("sliding windows are not supported");
  }
}

/// Slows the long waves by `factor`, keeps the short ones, and blends those between.
void scale_as_llama3(const Json& rope, double factor, double trained_positions, std::vector<double>& frequencies) {
  const double low = rope["low_freq_factor"].number(1e-6, 1e6);
  const double high = rope["high_freq_factor"].number(low + 1e-6, 2e6);
  for (double& frequency : frequencies) {
    const double kept = std::clamp((trained_positions * frequency / full_turn - low) / (high - low), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

/// The same, but blending by index. Returns the factor on sines and cosines.
double scale_as_yarn(const Json& rope, double factor, double trained_positions, double theta,
                     std::vector<double>& frequencies) {
  const auto setting = [&](const char* key, double fallback) {
    const double value = rope[key] ? rope[key].number(0, 1e6) : 0;
    return value > 0 ? value : fallback;
  };
  const auto count = static_cast<double>(frequencies.size());
  const auto index_with_turns = [&](double turns) {
    return count * std::log(trained_positions / (turns * full_turn)) / std::log(theta);
  };
  double low = index_with_turns(setting("beta_fast", 32)), high = index_with_turns(setting("beta_slow", 1));
  if (rope["truncate"].flag(true)) low = std::floor(low), high = std::ceil(high);
  low = std::max(low, 0.0), high = std::min(high, 2 * count - 1);
  if (low == high) high += 0.001;
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed = std::clamp((static_cast<double>(i) - low) / (high - low), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }

  if (rope["attention_factor"]) return rope["attention_factor"].number(1e-3, 1e3);
  const auto gain = [&](double weight) { return 0.1 * weight * std::log(factor) + 1; };
  const double above = setting("mscale", 0), below = setting("mscale_all_dim", 0);
  return above > 0 && below > 0 ? gain(above) / gain(below) : gain(1);
}

void read_rope(const Json& json, ModelConfig& config) {
  // transformers 5 gathers in rope_parameters what earlier versions keep in rope_scaling and at the top.
  const Json rope = json[json["rope_scaling"].members().empty() ? "rope_parameters" : "rope_scaling"];
  if (rope["full_attention"]) rope.refuse("settings for each type of layer are not supported");
  const auto setting = [&](const char* key) { return rope[key] ? rope[key] : json[key]; };
  if (const Json share = setting("partial_rotary_factor"); share && share.number(0, 1) != 1) {
    share.refuse("rotating part of a head is not supported");
  }
  const double theta = setting("rope_theta") ? setting("rope_theta").number(2, 1e15) : 10000;
  std::vector<double> frequencies;
  for (int64_t i = 0; i < config.head_size; i += 2) {
    frequencies.push_back(std::pow(theta, -static_cast<double>(i) / static_cast<double>(config.head_size)));
  }

  const Json type = rope[rope["rope_type"] ? "rope_type" : "type"];
  // Here alone, transformers prefers the value at the top.
  const Json trained = (json["original_max_position_embeddings"] ? json : rope)["original_max_position_embeddings"];
  const auto positions = static_cast<double>(trained ? trained.integer(1, max_position_count) : config.max_positions);
  const auto factor = [&] { return rope["factor"].number(1, 1e6); };
  if (const std::string name = type.string_or("default"); name == "linear") {
    for (double& frequency : frequencies) frequency /= factor();
  } else if (name == "llama3") {
    scale_as_llama3(rope, factor(), positions, frequencies);
  } else if (name == "yarn") {
    config.rope_scale = static_cast<float>(scale_as_yarn(rope, factor(), positions, theta, frequencies));
    // Qwen's recipe for long contexts adds the scaling and leaves max_position_embeddings as it was.
    config.max_positions =
        std::clamp(static_cast<int64_t>(positions * factor()), config.max_positions, max_position_count);
  } else if (name != "default") {
    type.refuse("the supported kinds are default, linear, llama3 and yarn");
  }
  for (const double frequency : frequencies) config.rope_frequencies.push_back(static_cast<float>(frequency));
}

}  // namespace

ModelConfig read_model_config(const std::filesystem::path& folder) {
  const Json json = Json::read(folder / "config.json");
  const Json type = json["model_type"];
  const bool is_qwen = type.string() == "qwen3";
  if (!is_qwen && type.string() != "llama") type.refuse("the supported architectures are qwen3 and llama");

  // The fallbacks are those of transformers, which leaves out of a config what equals them.
  const auto count = [&](const char* key, int64_t highest, int64_t fallback) {
    return json[key] ? json[key].integer(1, highest) : fallback;
  };
  ModelConfig config;
  config.layers = json["num_hidden_layers"].integer(1, max_layers);
  refuse_unsupported(json, is_qwen, config.layers);
  config.hidden = json["hidden_size"].integer(1, max_width);
  config.intermediate = json["intermediate_size"].integer(1, max_width);
  config.vocabulary = json["vocab_size"].integer(1, max_vocabulary);
  config.heads = json["num_attention_heads"].integer(1, max_heads);
  config.kv_heads = count("num_key_value_heads", max_heads, config.heads);
  if (config.heads % config.kv_heads != 0)
    json["num_key_value_heads"].refuse("it must divide ", config.heads, " heads");
  config.head_size = count("head_dim", max_width, is_qwen ? 128 : config.hidden / config.heads);
  if (config.head_size < 2 || config.head_size > 256 || config.head_size % 2 != 0) {
    json["head_dim"].refuse("heads of ", config.head_size, " are not supported: the size must be even, from 2 to 256");
  }
  config.max_positions = count("max_position_embeddings", max_position_count, is_qwen ? 32768 : 2048);
  if (json["rms_norm_eps"]) config.norm_epsilon = static_cast<float>(json["rms_norm_eps"].number(0, 1));
  config.has_qk_norm = is_qwen;
  config.has_tied_embeddings = json["tie_word_embeddings"].flag();
  read_rope(json, config);
  return config;
}

}  // namespace tegula::llm
