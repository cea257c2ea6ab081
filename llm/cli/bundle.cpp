// Launches every kernel that the model in TEGULA_LLM_BUNDLE can need, for the build to compile ahead of time.
#include <tegula/bundle.hpp>

#include "engine/engine.hpp"
#include "engine/speed.hpp"

void tegula_bundle(tegula::Device device) {
  using namespace tegula::llm;
  const std::string model = TEGULA_LLM_BUNDLE;
  const bool is_shape = qwen3_shapes().contains(model);
  ModelConfig config = is_shape ? qwen3_shapes().at(model) : read_model_config(model);
  // Layers that are alike have the same kernels. With only one, its axis would have no stride for them to assume.
  const auto is_like_first = [&](int64_t window) { return window == config.window(0); };
  if (config.experts.dense_layers.empty() && std::ranges::all_of(config.windows, is_like_first))
    config.layers = std::min<int64_t>(config.layers, 2);
  const int64_t context = std::min(config.max_positions, max_context);
  const EngineOptions options{.context = context, .max_sequences = 256, .cache_tokens = context};
  Engine engine =
      is_shape ? Engine(device, config, RandomWeights(), options) : Engine(device, config, Checkpoint(model), options);
  engine.launch_every_kernel();
}
