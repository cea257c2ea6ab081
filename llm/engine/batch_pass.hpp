// The forward pass of any tokens of any sequences, on the library's matmuls and attention.
#pragma once

#include <tegula/kernels/elementwise.hpp>
#include <tegula/kernels/embedding.hpp>
#include <tegula/kernels/experts.hpp>
#include <tegula/kernels/histogram.hpp>
#include <tegula/kernels/norms.hpp>
#include <tegula/kernels/paged_attention.hpp>
#include <tegula/kernels/quantized_matmul.hpp>

#include "engine/batch_kernels.hpp"
#include "engine/gated_matmul.hpp"
#include "engine/model_state.hpp"
#include "engine/projection_kernels.hpp"

namespace tegula::llm {

template <class T>
class BatchPass {
 public:
  explicit BatchPass(ModelState<T>& model) : model_(model) {
    const auto has_packed_experts = [](const LayerWeights<T>& layer) {
      return layer.router && (layer.gate.quantized || layer.down.quantized);
    };
    if (std::ranges::any_of(model.weights.layers, has_packed_experts))
      widened_ = allocate<T>(device_, {3, config_.experts.count * config_.experts.intermediate * config_.hidden});
  }

  /// Several threads may call it at once.
  Operation<> forward(const StepShape& shape) {
    Steps steps;
    StepInputs& inputs = model_.inputs;
    const Weights<T>& weights = model_.weights;
    const auto rows = [&](auto& buffer) { return buffer.slice(0, 0, shape.tokens); };
    TensorView<float> x = rows(x_);
    const TensorView<T> normed = rows(normed_);
    const auto norm = [&](TensorView<T> y, const TensorView<const T>& gain) {
      steps.push_back(kernels::rms_norm(y, x, gain, config_.norm_epsilon));
    };
    steps.push_back(
        kernel<embed<T>>("embed")(x.partition({1, 512}), weights.embedding, rows(inputs.ids), model_.flat_picks()));
    for (int64_t i = 0; i < config_.layers; ++i) {
      const LayerWeights<T>& layer = weights.layers[i];
      norm(normed, layer.attention_gain);
      multiply_all(steps, rows(qkv_), normed, layer.qkv);
      steps.push_back(rotate(i, shape.tokens));
      if (i == config_.layers - 1 && shape.predictions == 0) return sequence(steps);
      attend(steps, i, shape);
      steps.push_back(multiply(x, rows(attended_), layer.output, true));
      norm(normed, layer.mlp_gain);
      if (layer.router) {
        add_experts(steps, layer, shape.tokens);
        continue;
      }
      swiglu(steps, layer, shape.tokens);
      steps.push_back(multiply(x, rows(inner_), layer.down, true));
    }
    const auto predicted = [&](auto& buffer) { return buffer.slice(0, 0, shape.predictions); };
    if (!shape.is_decode) {
      steps.push_back(kernels::embedding(predicted(last_), x, predicted(inputs.last_rows)));
      x = predicted(last_);
    }
    norm(predicted(normed_), weights.final_gain);
    steps.push_back(multiply(predicted(inputs.logits), predicted(normed_), weights.head));
    return sequence(steps);
  }

 private:
  using Steps = std::vector<Operation<>>;

  template <class Form, class Y>
  static Launch multiply_each(TensorView<Y> y, const TensorView<T>& input, const Matrix<T>& matrix, bool adds) {
    const ProjectionTile tile = tile_for(matrix);
    return launch_projection<Form::template project_each<Y>>("project_each", y.partition({whole, tile.rows}), tile,
                                                             Form::arguments(matrix), input, matrix.width(), adds);
  }

  template <class Y>
  static Operation<> multiply(TensorView<Y> y, const TensorView<T>& input, const Matrix<T>& matrix, bool adds = false) {
    // A CPU's matmul first packs the weights, which takes as long as multiplying about 16 tokens by them.
    if (!y.device().is_gpu() && y.extent(0) <= 16)
      return matrix.dense ? multiply_each<DenseForm<T>>(y, input, matrix, adds)
                          : multiply_each<PackedForm<T>>(y, input, matrix, adds);
    if constexpr (sizeof(T) == 2) {
      if (matrix.quantized) {
        const Quantized<T>& parts = *matrix.quantized;
        kernels::QuantizedMatmulOptions options{.matmul = {.accumulate = adds}};
        if (parts.packing == Packing::fp8)
          return kernels::quantized_matmul(y, input, parts.bytes.template reinterpret<e4m3>(), parts.scales, options);
        options.zeros.emplace(parts.zeros);
        return kernels::quantized_matmul(y, input, parts.bytes, parts.scales, options);
      }
    }
    return kernels::matmul(y, input, matrix.dense->permute({1, 0}), {.accumulate = adds});
  }

  static void multiply_all(Steps& steps, TensorView<T> y, const TensorView<T>& input,
                           const std::vector<Matrix<T>>& matrices) {
    for (int64_t first = 0; const Matrix<T>& matrix : matrices) {
      steps.push_back(multiply(y.slice(1, first, first + matrix.rows()), input, matrix));
      first += matrix.rows();
    }
  }

  TensorView<T> by_head(TensorView<T> rows) const {
    return rows.reshape({rows.extent(0), rows.extent(1) / size_, size_});
  }

  Launch rotate(int64_t layer, int64_t tokens) {
    const auto rows = [&](auto& buffer) { return buffer.slice(0, 0, tokens); };
    const auto fresh = model_.split_heads(by_head(rows(qkv_)), 1);
    const auto biases = model_.split_heads(by_head(model_.weights.biases.slice(0, layer, layer + 1)), 1);
    return kernel<rotate_and_append<T>>("rotate_and_append")(
        by_head(rows(queries_)).partition({1, config_.heads, size_}), entry(*model_.keys, layer),
        entry(*model_.values, layer), fresh[0], fresh[1], fresh[2], biases[0], biases[1], biases[2],
        model_.gains_of(layer), model_.turns, rows(model_.inputs.positions), rows(model_.inputs.slots),
        config_.norm_epsilon, config_.has_qk_norm, config_.has_qkv_bias, config_.kv_heads);
  }

  void attend(Steps& steps, int64_t layer, const StepShape& shape) {
    StepInputs& inputs = model_.inputs;
    const TensorView<T> keys = entry(*model_.keys, layer), values = entry(*model_.values, layer);
    const int64_t window = config_.window(layer);
    for (const StepShape::Gathered& piece : shape.gathered) {
      const auto own = [&](TensorView<T> buffer) {
        const auto rows = by_head(buffer.slice(0, piece.first_token, piece.first_token + piece.tokens));
        return TensorView<T>(rows).reshape({1, piece.tokens, config_.heads, size_}).permute({0, 2, 1, 3});
      };
      const auto pieces = [&](TensorView<T> room) {
        return room.slice(2, 0, pages_for(piece.length) * page_tokens).partition({1, 1, page_tokens, size_});
      };
      steps.push_back(kernel<gather_pages<T>>("gather_pages")(pieces(own_keys_), pieces(own_values_), keys, values,
                                                              entry(inputs.pages, piece.sequence)));
      steps.push_back(kernels::attention(own(attended_), own(queries_), own_keys_.slice(2, 0, piece.length),
                                         own_values_.slice(2, 0, piece.length), {.causal = true, .window = window}));
    }

    const int64_t count = shape.gathered.empty() ? shape.sequences : shape.gathered[0].sequence;
    if (count == 0) return;
    const int64_t tokens = shape.gathered.empty() ? shape.tokens : count;
    TensorView<T> y = by_head(attended_.slice(0, 0, tokens)), q = by_head(queries_.slice(0, 0, tokens));
    const TensorView<int> pages = inputs.pages.slice(0, 0, count), lengths = inputs.lengths.slice(0, 0, count);
    if (device_.is_gpu()) {
      kernels::PagedAttentionOptions options{.window = window};
      if (!shape.is_decode) options.query_starts.emplace(inputs.starts.slice(0, 0, count + 1));
      return steps.push_back(kernels::paged_attention(y, q, keys, values, pages, lengths, options));
    }
    const int64_t group = config_.heads / config_.kv_heads;
    int64_t heads = 8;
    while (group % heads != 0) --heads;
    steps.push_back(kernel<attend_pages<T>>("attend_pages")(y.partition({1, heads, size_}), q, keys, values, pages,
                                                            lengths, window, group / heads));
  }

  void swiglu(Steps& steps, const LayerWeights<T>& layer, int64_t tokens) {
    TensorView<T> y = inner_.slice(0, 0, tokens), x = normed_.slice(0, 0, tokens);
    if (layer.gate.dense && layer.up.dense) {
      if (const auto fused = launch_gated<T>(y, x, *layer.gate.dense, *layer.up.dense)) return steps.push_back(*fused);
    }
    TensorView<T> both = gates_and_ups_.slice(0, 0, tokens);
    multiply_all(steps, both, x, layer.gate_and_up);
    steps.push_back(
        kernels::silu_multiply(y, both.slice(1, 0, y.extent(1)), both.slice(1, y.extent(1), both.extent(1))));
  }

  void add_experts(Steps& steps, const LayerWeights<T>& layer, int64_t tokens) {
    const auto rows = [&](auto& buffer) { return buffer.slice(0, 0, tokens); };
    steps.push_back(multiply(rows(router_logits_), rows(normed_), *layer.router));
    steps.push_back(kernels::route_experts(rows(chosen_), rows(shares_), rows(router_logits_),
                                           {.normalize = config_.experts.normalizes}));
    if (widened_) steps.push_back(kernels::bincount(times_chosen_, rows(chosen_)));
    const TensorView<const T> gate = dense_experts(steps, layer.gate, 0), up = dense_experts(steps, layer.up, 1),
                              down = dense_experts(steps, layer.down, 2);
    steps.push_back(kernels::apply_experts(rows(mixed_), rows(normed_), rows(chosen_), rows(shares_), gate, up, down));
    steps.push_back(kernels::add_to(rows(x_), rows(mixed_)));
  }

  /// As [experts, rows, width]. The library's experts are dense, so quantised ones are widened for each use.
  TensorView<const T> dense_experts(Steps& steps, const Matrix<T>& matrix, int which) {
    const int64_t count = config_.experts.count;
    const auto by_expert = [&](auto all) { return all.reshape({count, all.extent(0) / count, all.extent(1)}); };
    if constexpr (sizeof(T) == 2) {
      if (matrix.quantized) {
        const Quantized<T>& parts = *matrix.quantized;
        TensorView<T> room = by_expert(entry(*widened_, which).reshape({matrix.rows(), matrix.width()}));
        steps.push_back(kernel<dequantize_experts<T>>("dequantize_experts")(
            room.partition({1, std::max<int64_t>(4096 / parts.group(), 1), parts.group()}), by_expert(parts.bytes),
            by_expert(parts.zeros), by_expert(parts.scales), times_chosen_, parts.packing));
        return room;
      }
    }
    return by_expert(*matrix.dense);
  }

  ModelState<T>& model_;
  const ModelConfig& config_ = model_.config;
  Device device_ = model_.device;
  int64_t size_ = config_.head_size, tokens_ = model_.inputs.ids.size();

  // A row for each token of a step.
  TensorView<float> x_ = allocate<float>(device_, {tokens_, config_.hidden});
  TensorView<T> normed_ = allocate<T>(device_, x_.shape());
  TensorView<T> qkv_ = allocate<T>(device_, {tokens_, model_.all_heads() * size_});
  TensorView<T> queries_ = allocate<T>(device_, {tokens_, config_.heads* size_});
  TensorView<T> attended_ = Tensor<T>::zeros(device_, queries_.shape()).view();  // attention skips the padding
  TensorView<T> gates_and_ups_ = allocate<T>(device_, {tokens_, 2 * config_.intermediate});
  TensorView<T> inner_ = allocate<T>(device_, {tokens_, config_.intermediate});
  TensorView<float> last_ = allocate<float>(device_, {model_.inputs.last_rows.size(), config_.hidden});
  // One layer's cache of one sequence.
  TensorView<T> own_keys_ = allocate<T>(device_, {1, config_.kv_heads, pages_for(model_.context) * page_tokens, size_});
  TensorView<T> own_values_ = allocate<T>(device_, own_keys_.shape());
  // For experts.
  TensorView<float> router_logits_ = allocate<float>(device_, {tokens_, config_.experts.count});
  TensorView<int> chosen_ = allocate<int>(device_, {tokens_, config_.experts.chosen});
  TensorView<float> shares_ = allocate<float>(device_, chosen_.shape());
  TensorView<T> mixed_ = allocate<T>(device_, {config_.experts.count > 0 ? tokens_ : 0, config_.hidden});
  TensorView<int> times_chosen_ = allocate<int>(device_, {config_.experts.count});
  std::optional<TensorView<T>> widened_;
};

}  // namespace tegula::llm
