// A model's folder, as every command that computes opens it.
#pragma once

#include "cli/commands.hpp"
#include "engine/engine.hpp"
#include "server/job.hpp"

namespace tegula::llm {

/// Reads and checks everything but the weights' values, which is quick.
struct LocalModel {
  LocalModel(const Options& options, const std::filesystem::path& its_folder);

  int64_t context_limit() const { return std::min(config.max_positions, max_context); }
  /// For one sequence at a time, unless it `batches`.
  std::unique_ptr<Engine> load(const Options& options, const Device& device, bool batches) const;
  ServedModel served(const Options& options) const;

  std::filesystem::path folder;
  ModelConfig config;
  Checkpoint checkpoint;
  Tokenizer tokenizer;
  int64_t context;
};

Device device_of(const Options& options);
int64_t batch_size(const Options& options, const Device& device);

}  // namespace tegula::llm
