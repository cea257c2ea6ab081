// tegula-llm bench: one model's speed on one device.
#include <algorithm>
#include <iomanip>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/local_model.hpp"
#include "engine/speed.hpp"
#include "hub/hub.hpp"
#include "model/files.hpp"
#include "model/json.hpp"

namespace tegula::llm {

int bench_command(const Options& options) {
  const int64_t tokens = options.prompt_tokens.value_or(512), steps = options.generation.max_tokens.value_or(64);
  const Device device = device_of(options);
  const EngineOptions room{.context = tokens + steps + 1, .quantize_bits = options.quantize_bits};
  const auto folder = options.shape ? std::filesystem::path() : find_model(options.model);
  const ModelConfig config = options.shape ? qwen3_shapes().at(*options.shape) : read_model_config(folder);
  Engine engine =
      options.shape ? Engine(device, config, RandomWeights(), room) : Engine(device, config, Checkpoint(folder), room);

  const auto median = [](const std::function<double()>& measure) {
    std::array seconds{measure(), measure(), measure()};
    std::ranges::sort(seconds);
    return seconds[1];
  };
  const Generation start = generate_after(engine, tokens, 2);
  const double first = start.seconds_to_first_token, second = first + start.seconds_after_first_token;
  const double prefill = static_cast<double>(tokens) / median([&] { return prefill_seconds(engine, tokens); });
  const double decode = 1 / median([&] { return step_seconds(engine, tokens, steps); });
  const double bytes = decode * static_cast<double>(engine.step_bytes());
  if (options.prints_json) {
    print(joined(R"({"device": )", json_string(device.description()), R"(, "prompt_tokens": )", tokens,
                 R"(, "steps": )", steps, R"(, "seconds_to_first_token": )", first, R"(, "seconds_to_second_token": )",
                 second, R"(, "prefill_tokens_per_second": )", prefill, R"(, "decode_tokens_per_second": )", decode,
                 R"(, "weight_bytes_per_second": )", bytes, "}\n"));
  } else {
    print(joined(std::fixed, std::setprecision(1), device.description(), "\nfirst token  ", first * 1e3,
                 " ms, with compiling or loading the prompt's kernels\nsecond token ", second * 1e3,
                 " ms, with the decode step's too\nprefill      ", prefill, " tokens/s, over ", tokens,
                 "\ndecode       ", decode, " tokens/s, or ", bytes / 1e9, " GB/s of weights\n"));
  }
  return 0;
}

}  // namespace tegula::llm
