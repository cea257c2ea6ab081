#include "engine/transformer.hpp"

#include <unistd.h>

#include <iomanip>

#include "engine/batch_pass.hpp"
#include "engine/engine.hpp"
#include "engine/lone_pass.hpp"

namespace tegula::llm {
namespace {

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
  TransformerOf(const ModelConfig& config, Loader<T>&& loader, const StepInputs& inputs, const EngineOptions& options)
      : model_{inputs.ids.device(),
               config,
               options.context,
               inputs,
               Weights<T>(loader, config),
               allocate<float>(inputs.ids.device(), {1, options.context, config.head_size}),
               {},
               {}} {
    // With one page more than a context takes, a prompt can always copy the page that it shares in part.
    const int64_t least = std::max(pages_for(options.context), pages_for(options.cache_tokens)) + 1;
    const int64_t most = options.cache_tokens > 0 ? least : options.max_sequences * least;
    const int64_t pages =
        pages_that_fit(model_.device, page_tokens * token_bytes(), least, std::min<int64_t>(most, 1 << 24));
    const Shape cache{config.layers, pages, config.kv_heads, page_tokens, config.head_size};
    model_.keys = allocate<T>(model_.device, cache);
    model_.values = allocate<T>(model_.device, cache);
    loader.load_all();
    const std::vector<float> table = rotation_table(config, options.context);
    ops::copy(model_.turns, Tensor<float>::from(model_.device, table, model_.turns.shape())).sync();
  }

  Operation<> forward(const StepShape& shape) override { return batch_.forward(shape); }
  Operation<> decode_alone(int64_t bucket) override { return lone_.decode(bucket); }
  Operation<> append_alone() override { return lone_.append(); }

  Operation<> copy_page(int from, int to) override {
    const auto copy = [&](TensorView<T> cache) {
      return ops::copy(cache.slice(1, to, to + 1), cache.slice(1, from, from + 1));
    };
    return copy(*model_.keys).then(copy(*model_.values));
  }

  int64_t pages() const override { return model_.keys->extent(1); }

  int64_t step_bytes() const override {
    const Experts& experts = model_.config.experts;
    int64_t bytes = model_.weights.head.bytes();
    for (const LayerWeights<T>& layer : model_.weights.layers) {
      for (const Matrix<T>& matrix : layer.qkv) bytes += matrix.bytes();
      const int64_t mlp = layer.gate.bytes() + layer.up.bytes() + layer.down.bytes();
      bytes +=
          layer.output.bytes() + (layer.router ? layer.router->bytes() + mlp / experts.count * experts.chosen : mlp);
    }
    return bytes;
  }

  int64_t token_bytes() const override {
    const ModelConfig& config = model_.config;
    return 2 * config.layers * config.kv_heads * config.head_size * int64_t{sizeof(T)};
  }

 private:
  ModelState<T> model_;
  LonePass<T> lone_{model_};
  BatchPass<T> batch_{model_};
};

/// Roughly, for a message.
double weight_bytes(const ModelConfig& config, int element_size, int quantize_bits) {
  const int bits = quantize_bits != 0 ? quantize_bits : config.quantization.bits;
  double rows = 0;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const Experts& experts = config.experts;
    rows += static_cast<double>(
        2 * (config.heads + config.kv_heads) * config.head_size +
        3 * (config.has_experts(layer) ? experts.count * experts.intermediate : config.intermediate));
  }
  const auto tables = static_cast<double>((config.has_tied_embeddings ? 1 : 2) * config.vocabulary * element_size);
  return (rows * (bits != 0 ? bits / 8. + .1 : element_size) + tables) * static_cast<double>(config.hidden);
}

template <class T>
std::unique_ptr<Transformer> load_as(const ModelConfig& config, const Checkpoint* checkpoint, const StepInputs& inputs,
                                     const EngineOptions& options) {
  const Device device = inputs.ids.device();
  const auto bytes = [](auto... factors) { return (double{sizeof(T)} * ... * static_cast<double>(factors)); };
  const int64_t tokens = std::max(options.context, options.cache_tokens);
  const double weights = weight_bytes(config, sizeof(T), options.quantize_bits);
  const double cache = bytes(2, config.layers, config.kv_heads, tokens, config.head_size);
  const double buffers =
      bytes(inputs.ids.size(), 3 * (config.hidden + config.intermediate) + 5 * config.heads * config.head_size);
  const auto refuse = [&](const std::string& cause) {
    throw Error(joined(std::setprecision(3), "the model needs about ", (weights + cache + buffers) / 1e9,
                       " GB of memory on ", device.name(), ": ", weights / 1e9, " GB of weights, and ", cache / 1e9,
                       " GB for a ", tokens == options.context ? "context" : "cache", " of ", tokens, " tokens; ",
                       cause));
  };
  // The system would grant more than it has, and kill the process when the cache had filled.
  const double host = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (!device.is_gpu() && weights + cache + buffers > host)
    refuse(joined(std::setprecision(3), "it has ", host / 1e9, " GB"));
  if (options.context < 1 || options.context > max_context)
    throw Error(joined("the context is ", options.context, " tokens, but must be from 1 to ", max_context));
  try {
    return std::make_unique<TransformerOf<T>>(
        config, Loader<T>(device, checkpoint, config.quantization, options.quantize_bits), inputs, options);
  } catch (const Error& error) {
    if (is_out_of_memory(error)) refuse(error.what());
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
                                               const StepInputs& inputs, const EngineOptions& options) {
  const int bits = options.quantize_bits;
  if (bits != 0 && bits != 4 && bits != 8) throw Error(joined("weights can be quantised to 4 or 8 bits, not ", bits));
  if (bits != 0 && config.quantization.bits != 0)
    throw Error("the model is quantised already, so leave out --quantize");
  if (config.has_tied_embeddings && checkpoint != nullptr)
    config.has_tied_embeddings = !has_own_head(*checkpoint, config);
  DType type = checkpoint != nullptr ? checkpoint->get(embedding_name).type : DType::bf16;
  // Quantised matmuls take 16-bit activations, and fp8's scales can be too small for f16.
  if (config.quantization.method == Quantization::Method::fp8 ||
      (type == DType::f32 && bits + config.quantization.bits > 0))
    type = DType::bf16;
  const auto load = type == DType::bf16 ? load_as<bf16> : type == DType::f16 ? load_as<f16> : load_as<float>;
  return load(config, checkpoint, inputs, options);
}

}  // namespace tegula::llm
