// tegula-llm: the command line.
#include <CLI/CLI.hpp>
#include <charconv>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "engine/speed.hpp"
#include "model/files.hpp"

namespace tegula::llm {
namespace {

/// CLI11's own conversion would read 010 as 8, let NaN through a range, and wrap a negative seed.
template <class Number>
void add_number(CLI::App& command, const std::string& flag, std::optional<Number>& target, Number lowest,
                Number highest, const std::string& help) {
  const auto read = [=, &target](const std::string& text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{} || end != text.data() + text.size() || !(number >= lowest && number <= highest)) {
      const char* kind = std::is_integral_v<Number> ? "an integer" : "a number";
      throw CLI::ValidationError(flag, joined(excerpt(text), " is not ", kind, " from ", lowest, " to ", highest));
    }
    target = number;
  };
  command.add_option_function<std::string>(flag, read, help)->type_name(std::is_integral_v<Number> ? "N" : "X");
}

CLI::Option* add_text(CLI::App& command, const char* flag, std::optional<std::string>& target, const char* help) {
  return command.add_option_function<std::string>(
      flag, [&](const std::string& text) { target = text; }, help);
}

CLI::App& add_model_command(CLI::App& app, const char* name, Options& options, const char* help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command
      .add_option("-m,--model", options.model, "A folder, or a Hugging Face name such as Qwen/Qwen3-0.6B[@revision]")
      ->required();
  return command;
}

void add_thinking_flags(CLI::App& command, Options& options) {
  CLI::Option* think = command.add_flag_callback(
      "--think", [&] { options.thinks = true; }, "Let the model think first");
  command
      .add_flag_callback(
          "--no-think", [&] { options.thinks = false; }, "Have it answer at once")
      ->excludes(think);
}

CLI::App& add_text_command(CLI::App& app, const char* name, Options& options, const char* help) {
  CLI::App& command = add_model_command(app, name, options, help);
  add_text(command, "--system", options.system, "The system message");
  add_thinking_flags(command, options);
  command.add_flag("--json", options.prints_json, "Print a line of JSON, with token ids");
  return command;
}

void add_prompt_sources(CLI::App& command, Options& options) {
  CLI::Option* flag = add_text(command, "-p,--prompt", options.prompt,
                               "The prompt, after any text from standard input or --prompt-file");
  add_text(command, "PROMPT", options.prompt, "The same as --prompt")->excludes(flag);
  add_text(command, "--prompt-file", options.prompt_file, "A file that holds the prompt, or - for standard input");
}

void add_prompt_flags(CLI::App& command, Options& options) {
  add_prompt_sources(command, options);
  command.add_flag("--raw", options.is_raw, "Use the prompt as it is, without the chat template")
      ->excludes("--system", "--think", "--no-think");
}

void add_loading_flags(CLI::App& command, Options& options) {
  add_text(command, "--device", options.device,
           "cuda, cuda:N, vulkan, vulkan:N, cpu or check; by default TEGULA_DEVICE, or the best");
  command.add_option("--quantize", options.quantize_bits, "Round the weights to this many bits as they are loaded")
      ->check(CLI::IsMember({4, 8}));
}

void add_context_flag(CLI::App& command, Options& options) {
  add_number<int64_t>(command, "--context", options.context, 2, INT32_MAX,
                      "Tokens in prompt and reply; 8192 by default");
}

void add_bench_flags(CLI::App& command, Options& options) {
  CLI::App& subject = *command.add_option_group("Model")->require_option(1);
  subject.add_option("-m,--model", options.model, "A folder, or a Hugging Face name");
  std::vector<std::string> names;
  for (const auto& shape : qwen3_shapes()) names.push_back(shape.first);
  add_text(subject, "--shape", options.shape, "Random weights of this model's shape")->check(CLI::IsMember(names));
  add_number<int64_t>(command, "--prompt-tokens", options.prompt_tokens, 1, INT32_MAX, "512 by default");
  add_number<int64_t>(command, "--max-tokens", options.generation.max_tokens, 1, INT32_MAX,
                      "Decode steps; 64 by default");
  add_loading_flags(command, options);
  command.add_flag("--json", options.prints_json, "Print a line of JSON");
}

void add_generation_flags(CLI::App& command, Options& options) {
  GenerationFlags& flags = options.generation;
  add_number<int64_t>(command, "--max-tokens", flags.max_tokens, 1, INT32_MAX, "The longest reply");
  add_context_flag(command, options);
  add_number<float>(command, "--temperature", flags.temperature, 0, 100, "0 always picks the likeliest token");
  add_number<int64_t>(command, "--top-k", flags.top_k, 0, INT32_MAX, "Pick among the N likeliest; 0 is no limit");
  add_number<float>(command, "--top-p", flags.top_p, 1e-9f, 1, "Pick among the likeliest that add up to X");
  add_number<float>(command, "--min-p", flags.min_p, 0, 1, "Pick among those at least X times as likely as the best");
  add_number<float>(command, "--repetition-penalty", flags.repetition_penalty, 1e-3f, 1e3f,
                    "Above 1, makes the tokens so far less likely");
  command.add_option("--ignore-setting", flags.ignored, "Leave out this setting of generation_config.json")
      ->type_name("NAME")
      ->allow_extra_args(false);
  add_loading_flags(command, options);
  command.footer("Sampling follows the model's generation_config.json unless a flag says otherwise.");
}

void add_reply_flags(CLI::App& command, Options& options) {
  add_generation_flags(command, options);
  add_number<uint64_t>(command, "--seed", options.seed, 0, UINT64_MAX, "Makes sampling repeatable");
}

CLI::App& add_batching_command(CLI::App& app, const char* name, Options& options, const char* help) {
  CLI::App& command = add_model_command(app, name, options, help);
  add_text(command, "--served-name", options.served_name, "The model's name in requests; by default as --model has it");
  add_thinking_flags(command, options);
  add_generation_flags(command, options);
  add_number<int64_t>(command, "--max-batch", options.max_batch, 1, max_batch,
                      "Replies in a step; 256 on a GPU, else 32");
  add_number<int64_t>(command, "--step-tokens", options.step_tokens, 1, 65536,
                      "Tokens in a step; 4096 on a GPU, else 256");
  add_number<int64_t>(command, "--cache-tokens", options.cache_tokens, 2, 1 << 30,
                      "The KV cache's size; by default from free memory");
  command.footer("A request's fields replace the sampling flags, which replace the model's generation_config.json.");
  return command;
}

void add_server_flags(CLI::App& command, Options& options) {
  add_text(command, "--host", options.host,
           "The address; 127.0.0.1 by default. Any but the loopback's needs an API key");
  add_number<int64_t>(command, "--port", options.port, 0, 65535, "8000 by default; 0 takes a free one");
  add_text(command, "--api-key-file", options.api_key_file,
           "A file that holds the API key, in place of TEGULA_API_KEY");
  add_number<int64_t>(command, "--max-queue", options.max_queue, 1, 1 << 20,
                      "Replies that run or wait; 1024 by default");
  add_number<int64_t>(command, "--max-connections", options.max_connections, 1, 1 << 20, "2048 by default");
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Runs and serves language models on Tegula's kernels.", "tegula-llm");
  app.set_version_flag("--version", "tegula-llm " TEGULA_VERSION);
  app.require_subcommand(1);
  Options options;
  int exit_code = 0;

  CLI::App& run = add_text_command(app, "run", options, "Answer one prompt");
  add_prompt_flags(run, options);
  add_reply_flags(run, options);
  run.callback([&] { exit_code = run_command(options); });

  CLI::App& chat = add_text_command(app, "chat", options, "Hold a conversation");
  add_reply_flags(chat, options);
  chat.callback([&] { exit_code = chat_command(options); });

  CLI::App& serve = add_batching_command(app, "serve", options, "Serve OpenAI's API over HTTP");
  add_server_flags(serve, options);
  serve.callback([&] { exit_code = serve_command(options); });

  CLI::App& batch = add_batching_command(app, "batch", options, "Answer a file of requests");
  batch.add_option("-i,--input", options.input, "Requests, as JSON lines; - for standard input")->required();
  batch.add_option("-o,--output", options.output, "Gets the results. Those that it has already are kept")->required();
  batch.callback([&] { exit_code = batch_command(options); });

  CLI::App& tokenize = add_text_command(app, "tokenize", options, "Print the token ids of a text");
  add_prompt_flags(tokenize, options);
  CLI::Option* as_chat =
      tokenize.add_flag("--chat")->description("Apply the chat template, as run does")->excludes("--raw");
  for (const char* flag : {"--system", "--think", "--no-think"}) tokenize.get_option(flag)->needs(as_chat);
  tokenize.callback([&] {
    options.is_raw = as_chat->count() == 0;
    exit_code = tokenize_command(options);
  });

  CLI::App& perplexity = add_model_command(app, "perplexity", options, "Measure how well a model predicts a text");
  add_prompt_sources(perplexity, options);
  add_context_flag(perplexity, options);
  add_loading_flags(perplexity, options);
  perplexity.add_flag("--json", options.prints_json, "Print a line of JSON");
  perplexity.callback([&] { exit_code = perplexity_command(options); });

  CLI::App& bench = *app.add_subcommand("bench", "Measure a model's speed");
  add_bench_flags(bench, options);
  bench.callback([&] { exit_code = bench_command(options); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }
  return exit_code;
}

}  // namespace
}  // namespace tegula::llm

int main(int argc, char** argv) try {
  return tegula::llm::run_command_line(argc, argv);
} catch (const std::bad_alloc&) {
  tegula::llm::warn("out of memory");
  return tegula::llm::exit_error;
} catch (const std::exception& error) {
  tegula::llm::warn(error.what());
  return tegula::llm::exit_error;
}
