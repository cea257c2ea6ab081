// The commands. Each returns the exit code, or throws a tg::Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "model/generation_config.hpp"

namespace tegula::llm {

inline constexpr int exit_error = 1, exit_usage = 2, exit_interrupted = 130;

/// The command line. What is absent comes from the model's files.
struct Options {
  std::string model;
  std::optional<std::string> prompt, prompt_file, system, device, shape;
  std::optional<bool> thinks;
  std::optional<int64_t> context, prompt_tokens;
  GenerationFlags generation;
  std::optional<uint64_t> seed;
  int quantize_bits = 0;
  bool is_raw = false;
  bool prints_json = false;
  // Of serve and batch.
  std::optional<int64_t> max_batch, step_tokens, cache_tokens, port, max_queue, max_connections;
  std::optional<std::string> served_name, host, api_key_file;
  std::string input, output;
};

int run_command(const Options& options);
int chat_command(const Options& options);
int tokenize_command(const Options& options);
int serve_command(const Options& options);
int batch_command(const Options& options);
int perplexity_command(const Options& options);
int bench_command(const Options& options);

}  // namespace tegula::llm
