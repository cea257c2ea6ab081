#include "server/metrics.hpp"

#include "model/files.hpp"

namespace tegula::llm {

void Metrics::Histogram::add(double seconds) {
  for (std::size_t i = 0; i < bounds.size(); ++i) within[i] += seconds <= bounds[i];
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::samples(const std::string& name) const {
  std::string text;
  for (std::size_t i = 0; i < bounds.size(); ++i)
    text += joined(name, R"(_bucket{le=")", bounds[i], "\"} ", within[i], '\n');
  return text + joined(name, R"(_bucket{le="+Inf"} )", count, '\n', name, "_sum ", std::fixed, sum, '\n', name,
                       "_count ", count, '\n');
}

void Metrics::count_refusal() {
  const std::scoped_lock lock(mutex_);
  ++refusals_;
}

void Metrics::count_reply(const Generation& result, int64_t tokens, bool is_abandoned) {
  const std::scoped_lock lock(mutex_);
  ++(result.stop == Stop::failure ? failed_ : is_abandoned ? abandoned_ : finished_);
  if (tokens > 0) first_token_.add(result.seconds_to_first_token);
  if (tokens > 1) later_tokens_.add(result.seconds_after_first_token / static_cast<double>(tokens - 1));
}

std::string Metrics::text(const EngineStats& engine) const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  const auto declare = [&](const std::string& name, const char* type, const char* help) {
    text += joined("# HELP tegula_", name, ' ', help, "\n# TYPE tegula_", name, ' ', type, '\n');
    return "tegula_" + name;
  };
  const auto add = [&](const std::string& name, int64_t value, const char* help) {
    text += joined(declare(name, name.ends_with("_total") ? "counter" : "gauge", help), ' ', value, '\n');
  };
  add("replies_running", engine.running, "Replies in the batch.");
  add("replies_waiting", engine.waiting, "Replies that wait for a place in the batch.");
  add("cache_pages", engine.pages, "Pages of the KV cache.");
  add("cache_pages_in_use", engine.pages_in_use, "Pages that running replies hold.");
  add("replies_finished_total", finished_, "Replies that reached their end.");
  add("replies_abandoned_total", abandoned_, "Replies that were cancelled, as when a client leaves.");
  add("replies_failed_total", failed_, "Replies that the engine could not compute.");
  add("requests_refused_total", refusals_, "Requests that were wrong, unauthorised or past the queue's limit.");
  add("prompt_tokens_total", engine.prompt_tokens, "Tokens of prompts.");
  add("cached_prompt_tokens_total", engine.reused_tokens, "Tokens of prompts that the cache held already.");
  add("generated_tokens_total", engine.generated_tokens, "Tokens of replies.");
  add("steps_total", engine.steps, "Forward passes.");
  add("preemptions_total", engine.preemptions, "Times that a reply gave up its pages, to be computed again.");
  text += first_token_.samples(declare("time_to_first_token_seconds", "histogram", "From joining the engine's queue."));
  text +=
      later_tokens_.samples(declare("time_per_token_seconds", "histogram", "A reply's mean, after its first token."));
  return text;
}

}  // namespace tegula::llm
