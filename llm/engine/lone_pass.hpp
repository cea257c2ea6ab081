// The decode step of a sequence that is alone. Reading the weights bounds its time, so everything else is fused into
// the kernels that read them.
#pragma once

#include <tegula/kernels/experts.hpp>

#include "engine/lone_kernels.hpp"
#include "engine/model_state.hpp"
#include "engine/projection_kernels.hpp"
#include "engine/tiles.hpp"

namespace tegula::llm {

template <class T>
class LonePass {
 public:
  explicit LonePass(ModelState<T>& model) : model_(model) {}

  Operation<> decode(int64_t bucket) {
    std::vector<Operation<>> steps;
    const auto add = [&](const Launch& launch) { steps.push_back(launch.forbid_kernel_checks()); };
    StepInputs& inputs = model_.inputs;
    const Weights<T>& weights = model_.weights;
    add(kernel<embed_alone<T>>("embed_alone")(x_.reshape({1, x_.size()}).partition({1, 512}), weights.embedding,
                                              inputs.ids.slice(0, 0, 1), inputs.positions.slice(0, 0, 1), cursor_,
                                              model_.flat_picks()));
    for (int64_t i = 0; i < config_.layers; ++i) {
      const LayerWeights<T>& layer = weights.layers[i];
      auto qkv = entry(qkv_, i).reshape({model_.all_heads() * size_});
      for (int64_t first = 0; const Matrix<T>& matrix : layer.qkv) {
        const int64_t end = first + matrix.rows();
        std::optional<TensorView<const T>> bias;
        if (config_.has_qkv_bias) bias.emplace(entry(model_.weights.biases, i).slice(0, first, end));
        add(project(qkv.slice(0, first, end), matrix, layer.attention_gain, bias));
        first = end;
      }
      for (const Launch& launch : attend(i, bucket)) add(launch);
      add(layer.output.dense ? add_projection<Dense>(layer.output, attended_)
                             : add_projection<Packed>(layer.output, attended_));
      if (layer.router) {
        const auto as_row = [](auto vector) { return vector.reshape({1, vector.size()}); };
        add(project(router_logits_, *layer.router, layer.mlp_gain));
        steps.push_back(kernels::route_experts(as_row(chosen_), as_row(shares_), as_row(router_logits_),
                                               {.normalize = config_.experts.normalizes}));
        add(layer.gate.dense ? experts_swiglu<Dense>(layer) : experts_swiglu<Packed>(layer));
        add(layer.down.dense ? add_experts<Dense>(layer.down) : add_experts<Packed>(layer.down));
      } else {
        add(layer.gate.dense ? swiglu<Dense>(layer) : swiglu<Packed>(layer));
        add(layer.down.dense ? add_projection<Dense>(layer.down, inner_) : add_projection<Packed>(layer.down, inner_));
      }
    }
    add(project(entry(inputs.logits, 0), weights.head, weights.final_gain));
    return sequence(steps);
  }

  Operation<> append() {
    const auto pieces = [&](TensorView<T> cache) {
      return cache.permute({0, 2, 1, 3, 4}).partition({1, 1, whole, page_tokens, size_});
    };
    const auto fresh = model_.split_heads(qkv_, 1);
    return kernel<llm::append<T>>("append")(pieces(*model_.keys), pieces(*model_.values), pages_, fresh[1], fresh[2],
                                            model_.weights.head_gains, model_.turns, cursor_, config_.norm_epsilon,
                                            config_.has_qk_norm)
        .forbid_kernel_checks();
  }

 private:
  using Dense = DenseForm<T>;
  using Packed = PackedForm<T>;

  template <class Form, class Y>
  Launch project_as(TensorView<Y> y, const Matrix<T>& matrix, const TensorView<const T>& gain,
                    const std::optional<TensorView<const T>>& bias) {
    const ProjectionTile tile = tile_for(matrix);
    return launch_projection<Form::template norm_project<Y>>("norm_project", y.partition({tile.rows}), tile,
                                                             Form::arguments(matrix), gain, bias.value_or(gain), x_,
                                                             config_.norm_epsilon, config_.hidden, bias.has_value());
  }

  template <class Y>
  Launch project(TensorView<Y> y, const Matrix<T>& matrix, const TensorView<const T>& gain,
                 const std::optional<TensorView<const T>>& bias = {}) {
    return matrix.dense ? project_as<Dense>(y, matrix, gain, bias) : project_as<Packed>(y, matrix, gain, bias);
  }

  template <class Form>
  Launch add_projection(const Matrix<T>& matrix, const TensorView<T>& input) {
    const ProjectionTile tile = tile_for(matrix);
    return launch_projection<Form::project_add>("project_add", x_.partition({tile.rows}), tile, Form::arguments(matrix),
                                                input, input.size());
  }

  template <class Form>
  Launch swiglu(const LayerWeights<T>& layer) {
    const ProjectionTile tile = tile_for(layer.gate, 2);
    return launch_projection<Form::norm_swiglu>("norm_swiglu", inner_.partition({tile.rows}), tile,
                                                std::tuple_cat(Form::arguments(layer.gate), Form::arguments(layer.up)),
                                                layer.mlp_gain, x_, config_.norm_epsilon, config_.hidden);
  }

  template <class Form>
  Launch experts_swiglu(const LayerWeights<T>& layer) {
    const ProjectionTile tile = tile_for(layer.gate, 2);
    return launch_projection<Form::expert_swiglu>(
        "expert_swiglu", expert_inner_.partition({1, tile.rows}), tile,
        std::tuple_cat(Form::arguments(layer.gate), Form::arguments(layer.up)), layer.mlp_gain, x_, chosen_,
        config_.norm_epsilon, config_.hidden);
  }

  template <class Form>
  Launch add_experts(const Matrix<T>& down) {
    ProjectionTile tile = tile_for(down);
    // A program reads its rows of every chosen expert.
    if (model_.device.is_gpu()) tile.rows = std::max<int64_t>(std::min(tile.rows, 16 / chosen_.size()), 1);
    return launch_projection<Form::experts_add>("experts_add", x_.partition({tile.rows}), tile, Form::arguments(down),
                                                expert_inner_, chosen_, shares_, down.width(), chosen_.size());
  }

  std::array<Launch, 2> attend(int64_t layer, int64_t bucket) {
    const int64_t splits = attention_splits(device_, config_, sizeof(T), bucket),
                  group = config_.heads / config_.kv_heads;
    const AttentionTile tile = attention_tile(device_, config_, splits > 0 ? splits : pages_for(bucket));
    const int64_t blocks = std::min(splits > 0 ? splits : pages_for(bucket), partial_.extent(1));
    auto partial = partial_.slice(1, 0, blocks), maxima = maxima_.slice(1, 0, blocks),
         totals = totals_.slice(1, 0, blocks);
    const auto fresh = model_.split_heads(entry(qkv_, layer).reshape({model_.all_heads(), 1, size_}), 0);
    const auto launch = [&](const auto& program, int64_t heads, int64_t last) {
      return program(partial.partition({heads, 1, size_}), maxima.partition({heads, 1, 1}),
                     totals.partition({heads, 1, 1}), entry(*model_.keys, layer), entry(*model_.values, layer), pages_,
                     fresh[0], fresh[1], fresh[2], model_.gains_of(layer), model_.turns, cursor_, config_.norm_epsilon,
                     config_.has_qk_norm, config_.window(layer), last);
    };
    const Launch split =
        splits > 0 ? launch(kernel<attend_split<T>>("attend_split"), group, blocks)
                   : launch(kernel<attend_block<T>>("attend_block"), tile.heads, group / tile.heads).with({.warps = 4});
    auto attended = attended_.reshape({config_.heads, 1, size_}).partition({1, 1, tile.merged_columns});
    return {split, kernel<merge_blocks<T>>("merge_blocks")(attended, partial, maxima, totals, tile.merged_blocks)};
  }

  ModelState<T>& model_;
  const ModelConfig& config_ = model_.config;
  Device device_ = model_.device;
  int64_t size_ = config_.head_size;
  TensorView<int> cursor_ = model_.inputs.cursors.slice(0, 0, 1), pages_ = entry(model_.inputs.pages, 0);

  TensorView<float> x_ = allocate<float>(device_, {config_.hidden});
  TensorView<T> qkv_ = allocate<T>(device_, {config_.layers, model_.all_heads(), size_});
  // Their pages are a multiple of four, so that every context gives the same alignment, and so the same code.
  TensorView<float> partial_ = allocate<float>(device_, {config_.heads, pages_.size(), size_});
  TensorView<float> maxima_ = allocate<float>(device_, {config_.heads, pages_.size(), 1});
  TensorView<float> totals_ = allocate<float>(device_, maxima_.shape());
  TensorView<T> attended_ = allocate<T>(device_, {config_.heads * size_});
  TensorView<T> inner_ = allocate<T>(device_, {config_.intermediate});
  TensorView<float> router_logits_ = allocate<float>(device_, {config_.experts.count});
  TensorView<int> chosen_ = allocate<int>(device_, {config_.experts.chosen});
  TensorView<float> shares_ = allocate<float>(device_, chosen_.shape());
  TensorView<T> expert_inner_ = allocate<T>(device_, {config_.experts.chosen, config_.experts.intermediate});
};

}  // namespace tegula::llm
