// tegula-llm-compare-logits [--alone] FOLDER...: compares the engine's logits, on TEGULA_DEVICE, with the
// reference.safetensors that make_checkpoints.py left in each folder. Exits with 1 if any differ by more than rounding
// explains. --alone leaves out the checks of batches and of tokens that are fed back.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <numeric>

#include "engine/engine.hpp"
#include "threads/device.hpp"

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

/// The same measure, for a token's likeliest neighbours. It is infinite if the pick is not one of the best.
double error_of(const Token& token, std::span<const float> logits) {
  const double count = static_cast<double>(logits.size()), top = std::ranges::max(logits);
  const double mean = std::accumulate(logits.begin(), logits.end(), 0.) / count;
  double spread = 0, total = 0, difference = 0;
  for (const float logit : logits) spread += std::pow(logit - mean, 2) / count, total += std::exp(logit - top);
  for (const Candidate& each : token.likeliest)
    difference += std::pow(each.logprob - (logits[each.id] - top - std::log(total)), 2) / max_top_logprobs;
  const bool is_best = token.likeliest.size() == max_top_logprobs && token.logprob == token.likeliest[0].logprob;
  return is_best && !std::isnan(difference) ? std::sqrt(difference / spread) : INFINITY;
}

/// Runs the prompts all at once, and greedily.
std::vector<std::vector<Token>> replies_to(Engine& engine, const std::vector<std::vector<int>>& prompts, int tokens) {
  std::vector<std::vector<Token>> replies(prompts.size());
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    engine.add({.prompt = prompts[i],
                .max_tokens = tokens,
                .top_logprobs = max_top_logprobs,
                .on_token = [&, i](const Token& token) { return replies[i].push_back(token), true; }});
  }
  while (engine.step()) continue;
  for (const auto& reply : replies) {
    if (std::ssize(reply) != tokens) throw std::runtime_error("a reply is cut short");
  }
  return replies;
}

/// Also takes the tests' stand-ins for a GPU.
Device chosen_device() {
  const char* name = std::getenv("TEGULA_DEVICE");
  if (name == nullptr || !std::string_view(name).starts_with("threads_")) return Device::best();
  return tests::threads::device(std::string("sm_") + (name + std::strlen("threads_")));
}

bool compare(const Device& device, const std::filesystem::path& folder, bool is_alone) {
  const ModelConfig config = read_model_config(folder);
  const Checkpoint reference = Checkpoint::of_file(folder / "reference.safetensors");
  const auto prompt = read_floats(reference, "prompt_ids"), forced = read_floats(reference, "forced_ids");
  const auto logits = read_floats(reference, "logits");
  if (logits.size() != (forced.size() + 1) * config.vocabulary) throw std::runtime_error("the reference does not fit");
  std::vector<int> ids(prompt.begin(), prompt.end());
  ids.insert(ids.end(), forced.begin(), forced.end());

  const int64_t context = std::min<int64_t>(ids.size() > 1024 ? 8192 : 1024, config.max_positions);
  const Checkpoint checkpoint(folder);
  Engine engine(device, config, checkpoint, {.context = context, .max_sequences = 12, .cache_tokens = 2 * context});
  // In f32, one wrong row among thousands in the cache shows.
  const double tolerance = checkpoint.get("model.norm.weight").type == DType::f32 ? 1e-4 : 0.04;
  const auto expected = [&](std::size_t steps) {
    return std::span(logits).subspan(steps * config.vocabulary, config.vocabulary);
  };
  const auto error_after = [&](std::size_t steps) {
    return error_of(engine.logits_after(std::span(ids).first(prompt.size() + steps)), expected(steps));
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
  engine.generate({.prompt = chat, .max_tokens = 40, .on_token = [&](const Token& token) {
                     return chat.push_back(token.id), chat.size() < 25;
                   }});
  chat.insert(chat.end(), ids.begin(), ids.begin() + 3);
  const std::vector<float> continued = engine.logits_after(chat);
  engine.forget();
  const double stop = error_of(continued, engine.logits_after(chat));

  const auto report = [&](double worst_other, const std::string& others) {
    const bool matches = std::max({prefill, decode, reuse, stop, worst_other}) <= tolerance;
    std::printf("%s %s: prefill %.1e, worst of %zu decode steps %.1e, after a rewrite %.1e, after a stop %.1e%s\n",
                matches ? "ok  " : "FAIL", folder.c_str(), prefill, forced.size(), decode, reuse, stop, others.c_str());
    return matches;
  };
  if (is_alone) return report(0, "");

  // Many sequences at once: from an empty cache, and then as one decode step, since it holds all but their last tokens.
  std::vector<std::vector<int>> prompts;
  const std::size_t stride = (forced.size() + 10) / 11;
  for (std::size_t steps = 0; steps <= forced.size(); steps += stride)
    prompts.emplace_back(ids.begin(), ids.begin() + std::ssize(prompt) + static_cast<int64_t>(steps));
  double batch = 0;
  engine.forget();
  for (int round = 0; round < 2; ++round) {
    const auto replies = replies_to(engine, prompts, 1);
    for (std::size_t i = 0; i < replies.size(); ++i)
      batch = std::max(batch, error_of(replies[i][0], expected(i * stride)));
  }

  // A GPU feeds tokens back before the host has seen them. Each must be what its sequence would pick alone.
  prompts = {{ids.begin() + 1, ids.begin() + 4}, {ids.begin() + 2, ids.begin() + 30}, {ids[3]}};
  const auto replies = replies_to(engine, prompts, 4);
  engine.forget();
  double fed_back = 0;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    for (const Token& token : replies[i]) {
      fed_back = std::max(fed_back, error_of(token, engine.logits_after(prompts[i])));
      prompts[i].push_back(token.id);
    }
  }
  // Alone, it takes several steps at once, and its tokens must not depend on that.
  std::vector<int> at_once = prompts[1], one_by_one = prompts[1];
  engine.logits_after(at_once);
  const auto extend = [&](std::vector<int>& sequence, int64_t tokens) {
    engine.generate({.prompt = sequence, .max_tokens = tokens, .on_token = [&](const Token& token) {
                       return sequence.push_back(token.id), true;
                     }});
  };
  extend(at_once, std::ssize(forced) * 5 / 8);
  while (one_by_one.size() < at_once.size()) extend(one_by_one, 1);
  if (at_once != one_by_one) fed_back = INFINITY;

  // The likeliest tokens have the largest logits, and so the largest errors.
  return report(std::max(batch, fed_back) / 2,
                joined(std::scientific, std::setprecision(1), "; in a batch ", batch, ", fed back ", fed_back));
}

}  // namespace
}  // namespace tegula::llm

int main(int argc, char** argv) {
  const bool is_alone = argc > 1 && std::string_view(argv[1]) == "--alone";
  const int first = is_alone ? 2 : 1;
  if (argc <= first) return std::fputs("usage: tegula-llm-compare-logits [--alone] FOLDER...\n", stderr), 2;
  int failures = 0;
  for (int i = first; i < argc; ++i) {
    try {
      failures += !tegula::llm::compare(tegula::llm::chosen_device(), argv[i], is_alone);
    } catch (const std::exception& error) {
      ++failures;
      std::printf("FAIL %s: %s\n", argv[i], error.what());
    }
    std::fflush(stdout);
  }
  return failures > 0;
}
