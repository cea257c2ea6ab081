// A model's weights on a device, by the names that transformers gives them.
#pragma once

#include "engine/loader.hpp"

namespace tegula::llm {

inline constexpr const char* embedding_name = "model.embed_tokens.weight";
inline constexpr const char* head_name = "lm_head.weight";

template <class T>
struct LayerWeights {
  TensorView<const T> attention_gain, mlp_gain;
  std::vector<Matrix<T>> qkv = {};
  Matrix<T> output = {};
  // With a router, these have all the experts' rows, end to end.
  Matrix<T> gate = {}, up = {}, down = {};
  std::optional<Matrix<T>> router = {};
  std::vector<Matrix<T>> gate_and_up = {};  // without one, the same rows in as few matrices as may be
};

template <class T>
struct Weights {
  Weights(Loader<T>& loader, const ModelConfig& config)
      : embedding(loader.tensor(embedding_name, {config.vocabulary, config.hidden})),
        final_gain(loader.tensor("model.norm.weight", {config.hidden})),
        head(loader.head(config.has_tied_embeddings ? "model.embed_tokens" : "lm_head", embedding,
                         config.has_tied_embeddings)),
        head_gains(allocate<T>(embedding.device(), {config.layers, 2, config.head_size})),
        biases(
            allocate<T>(embedding.device(), {config.layers, (config.heads + 2 * config.kv_heads) * config.head_size})) {
    for (int64_t i = 0; i < config.layers; ++i) {
      const std::string name = joined("model.layers.", i, '.');
      layers.push_back({loader.tensor(name + "input_layernorm.weight", {config.hidden}),
                        loader.tensor(name + "post_attention_layernorm.weight", {config.hidden})});
      add_attention(loader, config, name + "self_attn.", i);
      config.has_experts(i) ? add_experts(loader, config, name + "mlp.") : add_mlp(loader, config, name + "mlp.");
    }
  }

  TensorView<const T> embedding, final_gain;
  Matrix<T> head;
  // Each is unused in a model that has none.
  TensorView<T> head_gains;  // [layers, q or k, size]
  TensorView<T> biases;      // [layers, rows of q, k and v]
  std::vector<LayerWeights<T>> layers;

 private:
  using Parts = std::vector<typename Loader<T>::Part>;

  void add_attention(Loader<T>& loader, const ModelConfig& config, const std::string& name, int64_t i) {
    const int64_t size = config.head_size, q_rows = config.heads * size, kv_rows = config.kv_heads * size;
    const Parts parts{{name + "q_proj", q_rows}, {name + "k_proj", kv_rows}, {name + "v_proj", kv_rows}};
    layers.back().qkv = loader.fused(parts, config.hidden);
    layers.back().output = loader.stacked({{name + "o_proj", config.hidden}}, q_rows);
    for (int which = 0; config.has_qk_norm && which < 2; ++which) {
      loader.fill(head_gains.slice(0, i, i + 1).slice(1, which, which + 1).reshape({size}),
                  name + (which == 0 ? "q_norm.weight" : "k_norm.weight"));
    }
    if (!config.has_qkv_bias) return;
    for (int64_t first = 0; const auto& [part, rows] : parts) {
      loader.fill(biases.slice(0, i, i + 1).slice(1, first, first + rows).reshape({rows}), part + ".bias");
      first += rows;
    }
  }

  void add_mlp(Loader<T>& loader, const ModelConfig& config, const std::string& name) {
    LayerWeights<T>& layer = layers.back();
    const int64_t inner = config.intermediate;
    layer.gate_and_up = loader.fused({{name + "gate_proj", inner}, {name + "up_proj", inner}}, config.hidden);
    Matrix<T>& last = layer.gate_and_up.back();
    layer.gate = layer.gate_and_up.front().slice(0, inner);
    layer.up = last.slice(last.rows() - inner, last.rows());
    layer.down = loader.stacked({{name + "down_proj", config.hidden}}, inner);
  }

  void add_experts(Loader<T>& loader, const ModelConfig& config, const std::string& name) {
    LayerWeights<T>& layer = layers.back();
    const auto all = [&](const char* part, int64_t rows, int64_t width) {
      Parts parts;
      for (int64_t i = 0; i < config.experts.count; ++i) parts.emplace_back(joined(name, "experts.", i, part), rows);
      return loader.stacked(parts, width);
    };
    layer.router = {loader.tensor(name + "gate.weight", {config.experts.count, config.hidden})};
    layer.gate = all(".gate_proj", config.experts.intermediate, config.hidden);
    layer.up = all(".up_proj", config.experts.intermediate, config.hidden);
    layer.down = all(".down_proj", config.hidden, config.experts.intermediate);
    if (layer.gate.dense.has_value() != layer.up.dense.has_value())
      throw Error(name + "experts: gate_proj and up_proj must both be quantised, or neither");
  }
};

}  // namespace tegula::llm
