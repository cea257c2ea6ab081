#include "cli/replier.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include "cli/console.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

/// As in transformers, a stop string must end in the latest token, and may begin in the prompt.
class StopStrings {
 public:
  explicit StopStrings(const std::vector<std::string>& stops) : stops_(stops) {}

  bool one_ends_in(const std::string& token) {
    if (stops_.empty()) return false;
    const std::size_t before = text_.size();
    text_ += token;
    return std::ranges::any_of(stops_, [&](const std::string& stop) {
      return text_.find(stop, before - std::min(before, stop.size() - 1)) != std::string::npos;
    });
  }

 private:
  const std::vector<std::string>& stops_;
  std::string text_;
};

}  // namespace

Replier::Replier(const Options& options, const std::filesystem::path& folder)
    : options_(options), model_(options, folder), generation_(read_generation_config(folder, options.generation)) {
  generation_.sampling.seed = options.seed ? *options.seed : std::random_device()();
  // A fine-tuned model often keeps its base model's configs.
  also_end_at(tokenizer().end_id());
}

void Replier::also_end_at(std::optional<int> id) {
  if (id) generation_.end_ids.push_back(*id);
}

void Replier::check(const std::vector<int>& prompt, bool has_earlier_turns) const {
  if (prompt.empty()) throw Error("the prompt has no tokens");
  const int64_t tokens = std::ssize(prompt);
  const auto refuse = [&](const auto&... where) {
    throw Error(joined("the prompt has ", tokens, " tokens, which leaves no room for a reply in ", where...,
                       has_earlier_turns ? "start again with /clear" : "shorten it"));
  };
  if (tokens >= model_.context_limit())
    refuse("the longest context that this model can have, of ", model_.context_limit(), "; ");
  if (tokens >= model_.context)
    refuse("a context of ", model_.context, "; raise --context, to between ", tokens + 1, " and ",
           model_.context_limit(), ", or ");
  if (tokens >= generation_.max_length) {
    refuse("the max_length of ", generation_.max_length, " that ", generation_.file.string(),
           " sets; give --max-tokens instead, or ");
  }
  if (const int id = *std::max_element(prompt.begin(), prompt.end()); id >= model_.config.vocabulary) {
    refuse_file(model_.folder / "tokenizer.json", "it gives the id ", id, ", but the model has ",
                model_.config.vocabulary, " tokens");
  }
}

void Replier::load() {
  const auto start = std::chrono::steady_clock::now();
  const Device device = device_of(options_);
  device_name_ = device.name();
  engine_ = model_.load(options_, device, false);
  seconds_to_load_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string Replier::reply(const std::vector<int>& prompt) {
  std::vector<int> ids;
  std::string text;
  Utf8Stream stream;
  bool has_end_id = false, has_ended = false;
  StopStrings stops(generation_.stop_strings);
  for (const int id : prompt) stops.one_ends_in(tokenizer().bytes_of(id));
  const auto emit = [&](const std::string& piece) {
    text += piece;
    if (!options_.prints_json) print(piece);
  };
  Progress progress;
  const auto on_progress = [&](int64_t read) {
    progress.show(joined("reading the prompt: ", read, " of ", prompt.size(), " tokens"));
  };
  const auto on_token = [&](const Token& token) {
    const int id = token.id;
    progress.erase();
    has_ended = has_end_id = std::ranges::count(generation_.end_ids, id) > 0;
    if (has_ended) return false;
    ids.push_back(id);
    std::string_view bytes = tokenizer().bytes_of(id);
    if (ids.size() == 1 && !options_.is_raw && tokenizer().strips_first_space() && bytes.starts_with(' '))
      bytes.remove_prefix(1);
    if (!tokenizer().is_special(id)) emit(stream.push(bytes));
    has_ended = stops.one_ends_in(tokenizer().bytes_of(id));
    return !has_ended && !Interrupts::has_come();
  };
  const Sampling sampling = generation_.sampling_after(std::ssize(prompt));
  ++generation_.sampling.seed;  // so that asking again in a chat may give another answer
  const int64_t max_tokens =
      std::min({generation_.max_tokens, generation_.max_length - std::ssize(prompt), model_.context});
  const Generation result =
      engine_->generate({prompt, sampling, max_tokens, {}, on_token, Interrupts::has_come, on_progress});
  progress.erase();
  emit(stream.finish());

  if (options_.prints_json) {
    const char* stop = has_ended ? "end" : result.stop == Stop::caller ? "interrupt" : "length";
    const auto steps = static_cast<double>(std::ssize(ids) + has_end_id - 1);
    const double seconds = result.seconds_after_first_token;
    print(joined(R"({"prompt_ids": [)", listed(prompt, ", "), R"(], "ids": [)", listed(ids, ", "), R"(], "text": )",
                 json_string(text), R"(, "stop": ")", stop, R"(", "seed": )", sampling.seed, R"(, "device": )",
                 json_string(device_name_), R"(, "reused_tokens": )", result.reused_tokens,
                 R"(, "timings": {"seconds_to_load": )", seconds_to_load_, R"(, "seconds_to_first_token": )",
                 result.seconds_to_first_token, R"(, "seconds_after_first_token": )", seconds,
                 R"(, "tokens_per_second": )", steps > 0 && seconds > 0 ? joined(steps / seconds) : "null", "}}"));
  }
  print("\n");
  if (!has_ended) report_cut_reply(result.stop);
  return text;
}

void Replier::report_cut_reply(Stop stop) const {
  if (stop == Stop::context) {
    warn(joined("the reply stopped because the context of ", model_.context, " tokens is full; ",
                model_.context < model_.context_limit()
                    ? joined("raise --context, up to ", model_.context_limit())
                    : "this model can have no longer one, so shorten the prompt or the chat"));
  } else if (stop == Stop::max_tokens && !options_.generation.max_tokens) {
    const bool is_of_reply = generation_.max_tokens != INT64_MAX;
    warn(joined("the reply stopped at the ", is_of_reply ? "max_new_tokens" : "max_length", " of ",
                is_of_reply ? generation_.max_tokens : generation_.max_length, " that ", generation_.file.string(),
                " sets; --max-tokens allows a longer one"));
  }
}

}  // namespace tegula::llm
