#include "engine/transformer.hpp"

#include <unistd.h>

#include <iomanip>
#include <tegula/kernels/attention.hpp>
#include <tegula/kernels/elementwise.hpp>
#include <tegula/kernels/embedding.hpp>
#include <tegula/kernels/gemm.hpp>
#include <tegula/kernels/norms.hpp>

#include "engine/layer_kernels.hpp"
#include "engine/tiles.hpp"
#include "engine/weights.hpp"
#include "model/files.hpp"

namespace tegula::llm {
namespace {

/// Entry `i` along the first axis of a contiguous tensor.
template <class T>
TensorView<T> entry(TensorView<T> tensor, int64_t i) {
  Shape rest;
  for (int axis = 1; axis < tensor.rank(); ++axis) rest.push_back(tensor.extent(axis));
  return tensor.slice(0, i, i + 1).reshape(rest);
}

int64_t step_weights(const ModelConfig& config) {
  const int64_t layer_rows = 2 * (config.heads + config.kv_heads) * config.head_size + 3 * config.intermediate;
  return (config.layers * layer_rows + config.vocabulary) * config.hidden;
}

std::vector<float> rotation_table(const ModelConfig& config, int64_t context) {
  const int64_t half = config.head_size / 2;
  std::vector<float> table(context * config.head_size);
  for (int64_t position = 0; position < context; ++position) {
    for (int64_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * config.rope_frequencies[i];  // rounded as transformers does
      table[position * 2 * half + i] = std::cos(angle) * config.rope_scale;
      table[position * 2 * half + half + i] = std::sin(angle) * config.rope_scale;
    }
  }
  return table;
}

template <class T>
class TransformerOf final : public Transformer {
 public:
  TransformerOf(const ModelConfig& config, Loader<T>&& loader, const Sequence& sequence, int64_t context)
      : config_(config), sequence_(sequence), context_(context), weights_(loader, config) {
    loader.load_all();
    ops::copy(turns_, Tensor<float>::from(device_, rotation_table(config, context), turns_.shape())).sync();
  }

  Operation<> prefill(int64_t begin, int64_t end, bool predicts) override {
    const int64_t tokens = end - begin;
    const auto rows = [&](auto& buffer) { return buffer.slice(0, 0, tokens); };
    auto x = rows(x_);
    auto normed = rows(normed_), qkv = rows(qkv_), gates = rows(gates_), ups = rows(ups_), inner = rows(inner_);
    const auto multiply = [](auto output, const TensorView<T>& input, const TensorView<const T>& matrix,
                             bool adds = false) {
      return kernels::matmul(output, input, matrix.permute({1, 0}), {.accumulate = adds});
    };
    const auto by_head = [&](TensorView<T> buffer) {
      return buffer.reshape({1, tokens, buffer.extent(1) / size_, size_}).permute({0, 2, 1, 3});
    };
    const auto fresh = [&](int64_t first, int64_t count) {
      return qkv.reshape({tokens, all_heads_, size_}).slice(1, first, first + count).permute({1, 0, 2});
    };
    auto queries = queries_.slice(1, 0, tokens);

    std::vector<Operation<>> steps{kernels::embedding(x, weights_.embedding, sequence_.ids.slice(0, begin, end))};
    for (int64_t i = 0; i < config_.layers; ++i) {
      const LayerWeights<T>& layer = weights_.layers[i];
      steps.push_back(kernels::rms_norm(normed, x, layer.attention_gain, epsilon_));
      for (int64_t first = 0; const TensorView<const T>& matrix : layer.qkv) {
        steps.push_back(multiply(qkv.slice(1, first, first + matrix.extent(0)), normed, matrix));
        first += matrix.extent(0);
      }
      const auto turn = [&](TensorView<T> to, int64_t first_head, int which) {
        steps.push_back(kernel<rotate<T>>("rotate")(to.partition({1, 32, size_}), fresh(first_head, to.extent(0)),
                                                    gains_of(i), turns_.slice(1, begin, end), epsilon_,
                                                    config_.has_qk_norm, which));
      };
      turn(entry(keys_, i).slice(1, begin, end), heads_, 1);
      steps.push_back(ops::copy(entry(values_, i).slice(1, begin, end), fresh(heads_ + kv_heads_, kv_heads_)));
      if (i == config_.layers - 1 && !predicts) break;
      turn(queries, 0, 0);
      const auto so_far = [&](TensorView<T> cache) { return cache.slice(0, i, i + 1).slice(2, 0, end); };
      steps.push_back(kernels::attention(by_head(rows(attended_)),
                                         queries_.reshape({1, heads_, chunk_, size_}).slice(2, 0, tokens),
                                         so_far(keys_), so_far(values_), {.causal = true}));
      steps.push_back(multiply(x, rows(attended_), layer.output, true));
      steps.push_back(kernels::rms_norm(normed, x, layer.mlp_gain, epsilon_));
      steps.push_back(multiply(gates, normed, layer.gate));
      steps.push_back(multiply(ups, normed, layer.up));
      steps.push_back(kernels::silu_multiply(inner, gates, ups));
      steps.push_back(multiply(x, inner, layer.down, true));
    }
    if (predicts) steps.push_back(project(sequence_.logits, weights_.head, weights_.final_gain, entry(x_, tokens - 1)));
    return sequence(steps);
  }

  Operation<> decode(int64_t bucket) override {
    std::vector<Operation<>> steps;
    const auto add = [&](const Launch& launch) { steps.push_back(launch.forbid_kernel_checks()); };
    auto x = entry(x_, 0);
    auto inner = entry(inner_, 0);
    add(kernel<embed<T>>("embed")(x_.slice(0, 0, 1).partition({1, 512}), weights_.embedding, sequence_.ids,
                                  sequence_.position));
    for (int64_t i = 0; i < config_.layers; ++i) {
      const LayerWeights<T>& layer = weights_.layers[i];
      auto qkv = entry(step_qkv_, i).reshape({all_heads_ * size_});
      for (int64_t first = 0; const TensorView<const T>& matrix : layer.qkv) {
        add(project(qkv.slice(0, first, first + matrix.extent(0)), matrix, layer.attention_gain, x));
        first += matrix.extent(0);
      }
      for (const Launch& launch : attend(i, bucket)) add(launch);
      add(add_projection(layer.output, entry(attended_, 0)));
      const ProjectionTile tile = projection_tile(device_, layer.gate.shape(), sizeof(T), 2);
      add(kernel<norm_swiglu<T>>("norm_swiglu")(inner.partition({tile.rows}), layer.gate, layer.up, layer.mlp_gain, x,
                                                epsilon_, config_.hidden)
              .with(tile.options));
      add(add_projection(layer.down, inner));
    }
    add(project(sequence_.logits, weights_.head, weights_.final_gain, x));
    return sequence(steps);
  }

  Operation<> append() override {
    const Shape piece{1, 1, whole, size_};
    return kernel<llm::append<T>>("append")(keys_.partition(piece), values_.partition(piece),
                                            step_qkv_.slice(1, heads_, heads_ + kv_heads_),
                                            step_qkv_.slice(1, heads_ + kv_heads_, all_heads_), weights_.head_gains,
                                            turns_, sequence_.position, epsilon_, config_.has_qk_norm)
        .forbid_kernel_checks();
  }

  int64_t step_bytes() const override { return step_weights(config_) * int64_t{sizeof(T)}; }

 private:
  TensorView<T> gains_of(int64_t layer) { return weights_.head_gains.slice(0, layer, layer + 1); }

  template <class Y>
  Launch project(TensorView<Y> y, const TensorView<const T>& matrix, const TensorView<const T>& gain,
                 const TensorView<float>& x) const {
    const ProjectionTile tile = projection_tile(device_, matrix.shape(), sizeof(T));
    return kernel<norm_project<Y, T>>("norm_project")(y.partition({tile.rows}), matrix, gain, x, epsilon_,
                                                      config_.hidden)
        .with(tile.options);
  }

  Launch add_projection(const TensorView<const T>& matrix, const TensorView<T>& input) {
    const ProjectionTile tile = projection_tile(device_, matrix.shape(), sizeof(T));
    return kernel<project_add<T>>("project_add")(entry(x_, 0).partition({tile.rows}), matrix, input, input.size())
        .with(tile.options);
  }

  std::array<Launch, 2> attend(int64_t layer, int64_t bucket) {
    const AttentionTile tile = attention_tile(device_, config_, bucket);
    const int64_t blocks = std::min(count_tiles(bucket, tile.rows), blocks_);
    auto partial = partial_.slice(1, 0, blocks), maxima = maxima_.slice(1, 0, blocks),
         totals = totals_.slice(1, 0, blocks);
    const auto fresh = [&](int64_t first, int64_t count) {
      return entry(step_qkv_, layer).slice(0, first, first + count).reshape({count, 1, size_});
    };
    const Launch split =
        kernel<attend_block<T>>("attend_block")(
            partial.partition({tile.heads, 1, size_}), maxima.partition({tile.heads, 1, 1}),
            totals.partition({tile.heads, 1, 1}), entry(keys_, layer), entry(values_, layer), fresh(0, heads_),
            fresh(heads_, kv_heads_), fresh(heads_ + kv_heads_, kv_heads_), gains_of(layer), turns_, sequence_.position,
            epsilon_, config_.has_qk_norm, tile.rows, heads_ / kv_heads_ / tile.heads)
            .with({.warps = 4});
    auto attended = entry(attended_, 0).reshape({heads_, 1, size_}).partition({1, 1, tile.merged_columns});
    return {split, kernel<merge_blocks<T>>("merge_blocks")(attended, partial, maxima, totals, tile.merged_blocks)};
  }

  ModelConfig config_;
  Sequence sequence_;
  int64_t context_;
  Weights<T> weights_;
  Device device_ = sequence_.ids.device();
  float epsilon_ = config_.norm_epsilon;
  int64_t heads_ = config_.heads, kv_heads_ = config_.kv_heads, all_heads_ = heads_ + 2 * kv_heads_;
  int64_t size_ = config_.head_size;
  int64_t chunk_ = std::min(context_, prompt_chunk(device_));
  // A multiple of four, so that every context gives the same alignment, and so the same code from a bundle.
  int64_t blocks_ = 4 * count_tiles(context_, 4 * AttentionTile::rows);

  TensorView<T> keys_ = allocate<T>(device_, {config_.layers, kv_heads_, blocks_* AttentionTile::rows, size_});
  TensorView<T> values_ = allocate<T>(device_, keys_.shape());
  TensorView<float> turns_ = allocate<float>(device_, {1, context_, size_});
  // A row for each token of a chunk. A decode step uses the first.
  TensorView<float> x_ = allocate<float>(device_, {chunk_, config_.hidden});
  TensorView<T> normed_ = allocate<T>(device_, x_.shape());
  TensorView<T> qkv_ = allocate<T>(device_, {chunk_, all_heads_* size_});
  TensorView<T> queries_ = allocate<T>(device_, {heads_, chunk_, size_});
  TensorView<T> attended_ = allocate<T>(device_, {chunk_, heads_* size_});
  TensorView<T> gates_ = allocate<T>(device_, {chunk_, config_.intermediate});
  TensorView<T> ups_ = allocate<T>(device_, gates_.shape());
  TensorView<T> inner_ = allocate<T>(device_, gates_.shape());
  // For decoding alone.
  TensorView<T> step_qkv_ = allocate<T>(device_, {config_.layers, all_heads_, size_});
  TensorView<float> partial_ = allocate<float>(device_, {heads_, blocks_, size_});
  TensorView<float> maxima_ = allocate<float>(device_, {heads_, blocks_, 1});
  TensorView<float> totals_ = allocate<float>(device_, maxima_.shape());
};

template <class T>
std::unique_ptr<Transformer> load_as(const ModelConfig& config, const Checkpoint* checkpoint, const Sequence& sequence,
                                     int64_t context) {
  const Device device = sequence.ids.device();
  const auto bytes = [](auto... factors) { return (double{sizeof(T)} * ... * static_cast<double>(factors)); };
  const double weights =
      bytes(step_weights(config)) + bytes(!config.has_tied_embeddings, config.vocabulary, config.hidden);
  const double cache = bytes(2, config.layers, config.kv_heads, context, config.head_size);
  const double buffers = bytes(std::min(context, prompt_chunk(device)),
                               3 * (config.hidden + config.intermediate) + 5 * config.heads * config.head_size);
  const auto refuse = [&](const std::string& cause) {
    throw Error(joined(std::setprecision(3), "the model needs about ", (weights + cache + buffers) / 1e9,
                       " GB of memory on ", device.name(), ": ", weights / 1e9, " GB of weights, and ", cache / 1e9,
                       " GB for a context of ", context, " tokens; ", cause));
  };
  // The system would grant more than it has, and kill the process when the cache had filled.
  const double host = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (!device.is_gpu() && weights + cache + buffers > host)
    refuse(joined(std::setprecision(3), "it has ", host / 1e9, " GB"));
  if (context < 1 || context > max_context)
    throw Error(joined("the context is ", context, " tokens, but must be from 1 to ", max_context));
  try {
    return std::make_unique<TransformerOf<T>>(config, Loader<T>(device, checkpoint), sequence, context);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("out of memory") != std::string_view::npos) refuse(error.what());
    throw;
  }
}

/// As in transformers, a stored head that differs from the embedding is used, whatever the config says.
bool has_own_head(const Checkpoint& checkpoint, const ModelConfig& config) {
  if (!checkpoint.has(head_name)) return false;
  const Shape shape{config.vocabulary, config.hidden};
  const StoredTensor &head = checkpoint.get(head_name, shape), &table = checkpoint.get(embedding_name, shape);
  return head.type != table.type || std::memcmp(head.data, table.data, shape[0] * shape[1] * size_of(head.type)) != 0;
}

}  // namespace

std::unique_ptr<Transformer> Transformer::load(ModelConfig config, const Checkpoint* checkpoint,
                                               const Sequence& sequence, int64_t context) {
  if (config.has_tied_embeddings && checkpoint != nullptr)
    config.has_tied_embeddings = !has_own_head(*checkpoint, config);
  const DType type = checkpoint != nullptr ? checkpoint->get(embedding_name).type : DType::bf16;
  const auto load = type == DType::bf16 ? load_as<bf16> : type == DType::f16 ? load_as<f16> : load_as<float>;
  return load(config, checkpoint, sequence, context);
}

}  // namespace tegula::llm
