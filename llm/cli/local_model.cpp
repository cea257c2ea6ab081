#include "cli/local_model.hpp"

namespace tegula::llm {

LocalModel::LocalModel(const Options& options, const std::filesystem::path& its_folder)
    : folder(its_folder),
      config(read_model_config(folder)),
      checkpoint(folder),
      tokenizer(Tokenizer::read(folder)),
      context(options.context.value_or(std::min<int64_t>(8192, config.max_positions))) {
  if (context > config.max_positions) {
    refuse_file(folder / "config.json", "the model has ", config.max_positions, " positions, and --context is ",
                context);
  }
}

std::unique_ptr<Engine> LocalModel::load(const Options& options, const Device& device, bool batches) const {
  return std::make_unique<Engine>(device, config, checkpoint,
                                  EngineOptions{.context = context,
                                                .real_tokens = std::min<int64_t>(tokenizer.size(), config.vocabulary),
                                                .max_sequences = batches ? batch_size(options, device) : 1,
                                                .step_tokens = options.step_tokens.value_or(0),
                                                .cache_tokens = options.cache_tokens.value_or(0),
                                                .quantize_bits = options.quantize_bits});
}

ServedModel LocalModel::served(const Options& options) const {
  ServedModel model{options.served_name.value_or(options.model),
                    tokenizer,
                    GenerationFiles::read(folder),
                    options.generation,
                    context,
                    config.vocabulary,
                    options.thinks};
  model.generation.with(options.generation);  // refuses now what every request would be refused for
  model.read_template(folder);
  return model;
}

Device device_of(const Options& options) { return options.device ? Device::named(*options.device) : Device::best(); }

int64_t batch_size(const Options& options, const Device& device) {
  return options.max_batch.value_or(device.is_gpu() ? 256 : 32);
}

}  // namespace tegula::llm
