// Launches every kernel that the model in TEGULA_LLM_BUNDLE can need, for the build to compile ahead of time.
#include <tegula/bundle.hpp>

#include "engine/engine.hpp"
#include "engine/speed.hpp"
#include "engine/transformer.hpp"

void tegula_bundle(tegula::Device device) {
  using namespace tegula::llm;
  const std::string model = TEGULA_LLM_BUNDLE;
  const bool is_shape = qwen3_shapes().contains(model);
  ModelConfig config = is_shape ? qwen3_shapes().at(model) : read_model_config(model);
  // Every layer has the same kernels. With one, its axis would have no stride for them to assume.
  config.layers = std::min<int64_t>(config.layers, 2);
  const int64_t context = std::min(config.max_positions, max_context);
  Engine engine = is_shape ? Engine(device, config, RandomWeights(), {.context = context})
                           : Engine(device, config, Checkpoint(model), {.context = context});
  engine.launch_every_kernel();
}
