// tegula-llm-compare-logits FOLDER...: compares the engine's logits, on TEGULA_DEVICE, with the reference.safetensors
// that make_checkpoints.py left in each folder. Exits with 1 if any differ by more than rounding explains.
#include <cmath>
#include <cstdio>
#include <cstring>

#include "engine/engine.hpp"

namespace tegula::llm {
namespace {

std::vector<float> read_floats(const Checkpoint& file, const std::string& name) {
  const StoredTensor& tensor = file.get(name);
  std::size_t count = 1;
  for (const int64_t extent : tensor.shape) count *= extent;
  std::vector<float> values(count);
  if (tensor.type != DType::f32) throw std::runtime_error(name + " is not f32");
  std::memcpy(values.data(), tensor.data, count * sizeof(float));
  return values;
}

/// The root mean square of the differences, over the reference's standard deviation.
double error_of(const std::vector<float>& actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double mean = 0, spread = 0, difference = 0;
  for (const float value : expected) mean += value / static_cast<double>(expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    spread += std::pow(expected[i] - mean, 2);
    difference += std::pow(actual[i] - expected[i], 2);
  }
  const double error = std::sqrt(difference / spread);
  return std::isnan(error) ? INFINITY : error;  // std::max would pass over a NaN
}

bool compare(const Device& device, const std::filesystem::path& folder) {
  const ModelConfig config = read_model_config(folder);
  const Checkpoint reference = Checkpoint::of_file(folder / "reference.safetensors");
  const auto prompt = read_floats(reference, "prompt_ids"), forced = read_floats(reference, "forced_ids");
  const auto logits = read_floats(reference, "logits");
  if (logits.size() != (forced.size() + 1) * config.vocabulary) throw std::runtime_error("the reference does not fit");
  std::vector<int> ids(prompt.begin(), prompt.end());
  ids.insert(ids.end(), forced.begin(), forced.end());

  const int64_t context = std::min<int64_t>(ids.size() > 1024 ? 8192 : 1024, config.max_positions);
  const Checkpoint checkpoint(folder);
  Engine engine(device, config, checkpoint, {.context = context});
  // In f32, one wrong row among thousands in the cache shows.
  const double tolerance = checkpoint.get("model.norm.weight").type == DType::f32 ? 1e-4 : 0.04;
  const auto error_after = [&](std::size_t steps) {
    return error_of(engine.logits_after(std::span(ids).first(prompt.size() + steps)),
                    std::span(logits).subspan(steps * config.vocabulary, config.vocabulary));
  };
  const double prefill = error_after(0);
  double decode = 0;
  for (std::size_t steps = 1; steps <= forced.size(); ++steps) decode = std::max(decode, error_after(steps));

  // As when a template rewrites an earlier turn: the cache holds the start of the prompt, and then other tokens.
  std::vector<int> other = ids;
  for (std::size_t i = prompt.size() - 5; i < other.size(); ++i) other[i] = other[i] > 0 ? other[i] - 1 : 1;
  engine.logits_after(other);
  const double reuse = error_after(forced.size() / 2);

  // As after Ctrl-C or an end token, when a GPU has run on: the next turn must not depend on what it left.
  std::vector<int> chat(ids.begin(), ids.begin() + 20);
  engine.generate(std::vector(chat), {}, 40, [&](int id) { return chat.push_back(id), chat.size() < 25; });
  chat.insert(chat.end(), ids.begin(), ids.begin() + 3);
  const std::vector<float> continued = engine.logits_after(chat);
  engine.forget();
  const double stop = error_of(continued, engine.logits_after(chat));

  const bool matches = std::max({prefill, decode, reuse, stop}) <= tolerance;
  std::printf("%s %s: prefill %.1e, worst of %zu decode steps %.1e, after a rewrite %.1e, after a stop %.1e\n",
              matches ? "ok  " : "FAIL", folder.c_str(), prefill, forced.size(), decode, reuse, stop);
  return matches;
}

}  // namespace
}  // namespace tegula::llm

int main(int argc, char** argv) {
  if (argc < 2) return std::fputs("usage: tegula-llm-compare-logits FOLDER...\n", stderr), 2;
  int failures = 0;
  for (int i = 1; i < argc; ++i) {
    try {
      failures += !tegula::llm::compare(tegula::Device::best(), argv[i]);
    } catch (const std::exception& error) {
      ++failures;
      std::printf("FAIL %s: %s\n", argv[i], error.what());
    }
    std::fflush(stdout);
  }
  return failures > 0;
}
