#include "model/config.hpp"

#include <algorithm>
#include <array>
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

/// The defaults are those of transformers, which leaves out of a config what equals them.
struct Architecture {
  const char *type, *class_name;
  int64_t kv_heads, head_size;  // 0 if they follow from the other sizes
  int64_t positions;
  bool has_qk_norm = false;
};

const Architecture& architecture_of(const Json& type) {
  static const std::array<Architecture, 5> all{{{"llama", "LlamaForCausalLM", 0, 0, 2048},
                                                {"mistral", "MistralForCausalLM", 8, 0, 131072},
                                                {"qwen2", "Qwen2ForCausalLM", 32, 0, 32768},
                                                {"qwen3", "Qwen3ForCausalLM", 32, 128, 32768, true},
                                                {"qwen3_moe", "Qwen3MoeForCausalLM", 4, 0, 32768, true}}};
  for (const Architecture& each : all) {
    if (type.string() == each.type) return each;
  }
  type.refuse("the supported architectures are llama, mistral, qwen2, qwen3 and qwen3_moe");
}

void refuse_unsupported(const Json& json, const Architecture& architecture) {
  for (const Json& name : json["architectures"].items()) {
    if (name.string() != architecture.class_name) name.refuse("only causal language models are supported");
  }
  if (!json["is_causal"].flag(true)) json["is_causal"].refuse("only causal attention is supported");
  if (!json["per_layer_config"].members().empty()) json["per_layer_config"].refuse("all layers must be alike");
  if (json["configuration_files"]) json["configuration_files"].refuse("only config.json is read");
  if (json["transformers_weights"])
    json["transformers_weights"].refuse("only model.safetensors, or the shards in its index, are read");
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (json[key].flag()) json[key].refuse("only the biases of Qwen2 are supported");
  }
  const std::string activation = json["hidden_act"].string_or("silu");
  if (activation != "silu" && activation != "swish") json["hidden_act"].refuse("only silu is supported");
  if (json["rope_interleaved"].flag()) json["rope_interleaved"].refuse("interleaved rotation is not supported");
  if (json["dual_chunk_attention_config"]) json["dual_chunk_attention_config"].refuse("it is not supported");
}

std::vector<int64_t> read_windows(const Json& json, const std::string& type, int64_t layers) {
  // Qwen's configs name a window even when it is off.
  const Json size = json["sliding_window"];
  const bool is_on = type.starts_with("qwen") ? json["use_sliding_window"].flag() : type == "mistral";
  if (type == "llama" && size) size.refuse("Llama has no sliding window");
  const int64_t window = !is_on                       ? 0
                         : size                       ? size.integer(1, max_position_count)
                         : json.has("sliding_window") ? 0
                                                      : 4096;
  std::vector<int64_t> windows(layers, window);

  const bool has_layer_types = type == "qwen2" || type == "qwen3";
  const Json full = json["max_window_layers"];
  if (has_layer_types && window > 0)
    std::fill_n(windows.begin(), std::min(layers, full ? full.integer(0, INT32_MAX) : 28), 0);
  const std::vector<Json> kinds = json["layer_types"].items();
  for (std::size_t i = 0; i < std::min(kinds.size(), windows.size()); ++i) {
    const bool slides = kinds[i].string() == "sliding_attention";
    if (!slides && kinds[i].string() != "full_attention")
      kinds[i].refuse("expected full_attention or sliding_attention");
    if (has_layer_types) windows[i] = slides ? window : 0;
    if (slides != (windows[i] > 0)) kinds[i].refuse("it disagrees with the model's sliding window");
  }
  return windows;
}

Experts read_experts(const Json& json, const std::string& type, int64_t layers) {
  const Json count = json[json["num_local_experts"] ? "num_local_experts" : "num_experts"];
  if (type != "qwen3_moe") {
    if (count) count.refuse("only qwen3_moe has experts");
    return {};
  }
  const auto setting = [&](const char* key, int64_t highest, int64_t fallback) {
    return json[key] ? json[key].integer(1, highest) : std::min(fallback, highest);
  };
  Experts experts{.count = count ? count.integer(1, 1024) : 128, .normalizes = json["norm_topk_prob"].flag()};
  experts.chosen = setting("num_experts_per_tok", std::min<int64_t>(experts.count, 64), 8);
  experts.intermediate = setting("moe_intermediate_size", max_width, 768);
  for (const Json& layer : json["mlp_only_layers"].items()) experts.dense_layers.push_back(layer.integer(0, INT32_MAX));
  for (int64_t layer = 0; layer < layers; ++layer) {
    if ((layer + 1) % setting("decoder_sparse_step", INT32_MAX, 1) != 0) experts.dense_layers.push_back(layer);
  }
  return experts;
}

Quantization read_quantization(const Json& json) {
  using enum Quantization::Method;
  if (!json) return {};
  const std::string& method = json["quant_method"].string();
  if (method == "fp8") {
    if (json["fmt"].string_or("e4m3") != "e4m3") json["fmt"].refuse("only e4m3 is supported");
    const std::vector<Json> block = json["weight_block_size"].items();
    if (block.size() != 2) json["weight_block_size"].refuse("only scales for blocks of rows and columns are supported");
    return {fp8, 8, block[1].integer(1, max_width), block[0].integer(1, max_width)};
  }
  if (method != "awq" && method != "gptq") json["quant_method"].refuse("the supported methods are fp8, awq and gptq");
  const auto bits = static_cast<int>(json["bits"].integer(1, 64));
  if (bits != 4 && (bits != 8 || method == "awq")) json["bits"].refuse("only 4 is supported, and for gptq 8");
  const int64_t group = json["group_size"] ? std::max<int64_t>(json["group_size"].integer(-1, max_width), 0) : 128;
  if (method == "awq") {
    const Json version = json[json["version"] ? "version" : "format"];
    if (version.string_or("gemm") != "gemm" && version.string() != "GEMM") version.refuse("only gemm is supported");
    if (!json["zero_point"].flag(true)) json["zero_point"].refuse("only true is supported");
    return {awq, bits, group};
  }
  if (json["desc_act"].flag() && !json["static_groups"].flag()) json["desc_act"].refuse("only false is supported");
  if (!json["dynamic"].members().empty()) json["dynamic"].refuse("all layers must be quantised alike");
  const Json format = json[json["checkpoint_format"] ? "checkpoint_format" : "format"];
  if (format.string_or("gptq") == "gptq") return {gptq, bits, group};
  if (format.string() != "gptq_v2") format.refuse("only gptq and gptq_v2 are supported");
  return {gptq_v2, bits, group};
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
  const Architecture& architecture = architecture_of(json["model_type"]);
  const std::string type = architecture.type;
  const auto count = [&](const char* key, int64_t highest, int64_t fallback) {
    return json[key] ? json[key].integer(1, highest) : fallback;
  };
  ModelConfig config;
  config.layers = json["num_hidden_layers"].integer(1, max_layers);
  refuse_unsupported(json, architecture);
  config.hidden = json["hidden_size"].integer(1, max_width);
  config.intermediate = json["intermediate_size"].integer(1, max_width);
  config.vocabulary = json["vocab_size"].integer(1, max_vocabulary);
  config.heads = json["num_attention_heads"].integer(1, max_heads);
  config.kv_heads =
      count("num_key_value_heads", max_heads,
            architecture.kv_heads > 0 && !json.has("num_key_value_heads") ? architecture.kv_heads : config.heads);
  if (config.heads % config.kv_heads != 0)
    json["num_key_value_heads"].refuse("it must divide ", config.heads, " heads");
  config.head_size =
      count("head_dim", max_width, architecture.head_size > 0 ? architecture.head_size : config.hidden / config.heads);
  if (config.head_size < 2 || config.head_size > 256 || config.head_size % 2 != 0) {
    json["head_dim"].refuse("heads of ", config.head_size, " are not supported: the size must be even, from 2 to 256");
  }
  config.max_positions = count("max_position_embeddings", max_position_count, architecture.positions);
  if (json["rms_norm_eps"]) config.norm_epsilon = static_cast<float>(json["rms_norm_eps"].number(0, 1));
  config.has_qk_norm = architecture.has_qk_norm;
  config.has_qkv_bias = type == "qwen2";
  config.windows = read_windows(json, type, config.layers);
  config.experts = read_experts(json, type, config.layers);
  config.quantization = read_quantization(json["quantization_config"]);
  config.has_tied_embeddings = json["tie_word_embeddings"].flag();
  read_rope(json, config);
  return config;
}

}  // namespace tegula::llm
