#include "server/completion.hpp"

#include <algorithm>
#include <ctime>

#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

/// Of an answer that is not streamed, which only logprobs can reach.
constexpr int64_t max_held_candidates = 1 << 20;

/// What one choice has to say, in a chunk or in all.
struct Output {
  ReplyParts parts;
  std::vector<Token> tokens;     // if logprobs are wanted
  std::vector<int64_t> offsets;  // of those tokens in the reply, in characters
};

struct Choice {
  explicit Choice(const Job& job) : stops(job.generation.stop_strings), parser(job.tool_format, job.is_thinking) {}

  Utf8Stream decoder;
  StopFilter stops;
  ReplyParser parser;
  Output unsent;
  int64_t tokens = 0, characters = 0, calls = 0;
  bool has_begun = false;
  std::string finish_reason = "null";
};

class Completion {
 public:
  Completion(const ServedModel& model, Job job, std::shared_ptr<Responder> responder)
      : model_(model), job_(std::move(job)), responder_(std::move(responder)) {
    for (int64_t i = 0; i < std::ssize(job_.prompts) * job_.replies; ++i) choices_.emplace_back(job_);
  }

  const Job& job() const { return job_; }
  bool is_cancelled() const { return has_failed_ || responder_->is_gone(); }

  // An exception in either of these fails this request alone. In the engine it would fail them all.
  bool on_token(int64_t index, const Token& token) try {
    if (has_failed_) return false;
    Choice& choice = choices_[index];
    ++choice.tokens;
    // OpenAI's client counts the logprobs of a choice's first chunk twice, so that has none.
    if (job_.is_streamed && is_chat() && !choice.has_begun) responder_->stream(chunk(index), false);
    if (std::ranges::count(job_.generation.end_ids, token.id) > 0) return false;
    if (job_.top_logprobs) {
      choice.unsent.tokens.push_back(token);
      choice.unsent.offsets.push_back(choice.characters);
      held_candidates_ += 1 + *job_.top_logprobs;
      if (!job_.is_streamed && held_candidates_ > max_held_candidates)
        return fail({400, joined("the answer has over ", max_held_candidates, " logprobs; stream it")}), false;
    }
    std::string_view bytes = model_.tokenizer.bytes_of(token.id);
    if (model_.tokenizer.is_special(token.id) && !(is_chat() && choice.parser.is_marker(bytes)))
      choice.stops.add_special(std::exchange(bytes, {}));
    if (is_chat() && choice.tokens == 1 && model_.tokenizer.strips_first_space() && bytes.starts_with(' '))
      bytes.remove_prefix(1);
    add_text(choice, choice.decoder.push(bytes), false);
    if (choice.stops.has_stopped() || (choice.calls > 0 && !job_.allows_several_calls)) return false;
    const ReplyParts& parts = choice.unsent.parts;
    const bool has_news = !parts.content.empty() || !parts.reasoning.empty() || !parts.calls.empty();
    if (job_.is_streamed && (has_news || job_.top_logprobs || !choice.has_begun))
      responder_->stream(chunk(index), false);
    return true;
  } catch (const std::exception& error) {
    fail({500, error.what()});
    return false;
  }

  void on_end(int64_t index, const Generation& result) try {
    if (has_failed_) return;
    if (result.stop == Stop::failure) return fail({500, result.failure});
    Choice& choice = choices_[index];
    add_text(choice, choice.decoder.finish(), true);
    choice.finish_reason = result.stop != Stop::caller ? R"("length")"
                           : choice.calls > 0          ? R"("tool_calls")"
                                                       : R"("stop")";
    if (index % job_.replies == 0) cached_tokens_ += result.reused_tokens;
    const bool is_last = ++ended_ == std::ssize(choices_);
    if (job_.is_streamed) {
      std::string events = chunk(index);
      if (is_last && job_.streams_usage) events += event(envelope({}, usage()));
      return responder_->stream(is_last ? events + event("[DONE]") : events, is_last);
    }
    if (!is_last) return;
    std::vector<std::string> all;
    for (int64_t i = 0; i < ended_; ++i) all.push_back(take_output(i));
    responder_->send({200, envelope(all, usage())});
  } catch (const std::exception& error) {
    fail({500, error.what()});
  }

 private:
  bool is_chat() const { return job_.route == Route::chat; }
  static std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

  void fail(const ApiError& error) {
    has_failed_ = true;
    has_streamed_ ? responder_->stream(event(error.answer().body), true) : responder_->send(error.answer());
  }

  void add_text(Choice& choice, const std::string& text, bool is_last) const {
    choice.characters += std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
    const std::string kept = choice.stops.push(text, is_last);
    const ReplyParts fresh = is_chat() ? choice.parser.push(kept, is_last) : ReplyParts{"", kept, {}};
    ReplyParts& parts = choice.unsent.parts;
    parts.reasoning += fresh.reasoning;
    parts.content += fresh.content;
    for (const ToolCall& call : fresh.calls) {
      if (job_.allows_several_calls || choice.calls == 0) parts.calls.push_back(call), ++choice.calls;
    }
  }

  std::string chunk(int64_t index) {
    std::string text = event(envelope({take_output(index)}, job_.streams_usage ? "null" : ""));
    has_streamed_ = true;
    return text;
  }

  std::string envelope(const std::vector<std::string>& choices, const std::string& usage) const {
    const char* kind = !is_chat()         ? R"("text_completion")"
                       : job_.is_streamed ? R"("chat.completion.chunk")"
                                          : R"("chat.completion")";
    JsonMembers members{
        {"id", id_}, {"object", kind}, {"created", created_}, {"model", model_name_}, {"choices", json_array(choices)}};
    if (!usage.empty()) members.emplace_back("usage", usage);
    return json_object(members);
  }

  std::string usage() const {
    int64_t read = 0, written = 0;
    for (const std::vector<int>& prompt : job_.prompts) read += std::ssize(prompt);
    for (const Choice& choice : choices_) written += choice.tokens;
    return json_object({{"prompt_tokens", std::to_string(read)},
                        {"completion_tokens", std::to_string(written)},
                        {"total_tokens", std::to_string(read + written)},
                        {"prompt_tokens_details", json_object({{"cached_tokens", std::to_string(cached_tokens_)}})}});
  }

  std::string take_output(int64_t index) {
    Choice& choice = choices_[index];
    const Output output = std::exchange(choice.unsent, {});
    JsonMembers members{{"index", std::to_string(index)}};
    if (is_chat()) {
      members.emplace_back(job_.is_streamed ? "delta" : "message", message(choice, output.parts));
    } else {
      members.emplace_back("text", json_string(output.parts.content));
    }
    members.emplace_back("logprobs", !job_.top_logprobs ? "null"
                                     : is_chat()        ? chat_logprobs(output)
                                                        : legacy_logprobs(output));
    members.emplace_back("finish_reason", choice.finish_reason);
    choice.has_begun = true;
    return json_object(members);
  }

  std::string message(const Choice& choice, const ReplyParts& parts) const {
    JsonMembers members;
    if (!choice.has_begun) members = {{"role", R"("assistant")"}, {"refusal", "null"}};
    if (!choice.has_begun || !parts.content.empty())
      members.emplace_back("content",
                           parts.content.empty() && !parts.calls.empty() ? "null" : json_string(parts.content));
    if (!parts.reasoning.empty()) members.emplace_back("reasoning_content", json_string(parts.reasoning));
    std::vector<std::string> calls;
    for (int64_t number = choice.calls - std::ssize(parts.calls); const ToolCall& call : parts.calls) {
      // Mistral's templates take only ids of nine letters and digits.
      JsonMembers fields{
          {"id", json_string(random_id(9))},
          {"type", R"("function")"},
          {"function", json_object({{"name", json_string(call.name)}, {"arguments", json_string(call.arguments)}})}};
      if (job_.is_streamed) fields.emplace_back("index", std::to_string(number++));
      calls.push_back(json_object(fields));
    }
    if (!calls.empty()) members.emplace_back("tool_calls", json_array(calls));
    return json_object(members);
  }

  /// A token that is part of a character is named by its bytes, so that two such differ.
  std::string name_of(int id) const {
    const std::string& bytes = model_.tokenizer.bytes_of(id);
    if (Utf8Stream().push(bytes) == bytes) return json_string(bytes);
    std::string name = "bytes:";
    for (const unsigned char byte : bytes)
      name += {'\\', 'x', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    return json_string(name);
  }

  /// JSON has no infinity, and OpenAI gives this in its place.
  static std::string logprob_of(const Candidate& token) {
    return json_number(token.logprob > -9999 ? token.logprob : -9999);
  }

  std::string chat_logprobs(const Output& output) const {
    const auto describe = [&](const Candidate& token) {
      std::vector<std::string> bytes;
      for (const unsigned char byte : model_.tokenizer.bytes_of(token.id)) bytes.push_back(std::to_string(byte));
      return JsonMembers{{"token", name_of(token.id)}, {"logprob", logprob_of(token)}, {"bytes", json_array(bytes)}};
    };
    std::vector<std::string> tokens;
    for (const Token& token : output.tokens) {
      std::vector<std::string> likeliest;
      for (const Candidate& other : token.likeliest) likeliest.push_back(json_object(describe(other)));
      JsonMembers members = describe(token);
      members.emplace_back("top_logprobs", json_array(likeliest));
      tokens.push_back(json_object(members));
    }
    return json_object({{"content", json_array(tokens)}, {"refusal", "null"}});
  }

  std::string legacy_logprobs(const Output& output) const {
    std::vector<std::string> names, logprobs, tops, offsets;
    for (const Token& token : output.tokens) {
      names.push_back(name_of(token.id));
      logprobs.push_back(logprob_of(token));
      std::string top = '{' + names.back() + ':' + logprobs.back();
      for (const Candidate& other : token.likeliest) {
        if (name_of(other.id) != names.back()) top += ',' + name_of(other.id) + ':' + logprob_of(other);
      }
      tops.push_back(top + '}');
    }
    for (const int64_t offset : output.offsets) offsets.push_back(std::to_string(offset));
    return json_object({{"tokens", json_array(names)},
                        {"token_logprobs", json_array(logprobs)},
                        {"top_logprobs", json_array(tops)},
                        {"text_offset", json_array(offsets)}});
  }

  const ServedModel& model_;
  Job job_;
  std::shared_ptr<Responder> responder_;
  // As JSON.
  std::string id_ = json_string((is_chat() ? "chatcmpl-" : "cmpl-") + random_id(24));
  std::string created_ = std::to_string(std::time(nullptr)), model_name_ = json_string(model_.name);
  std::vector<Choice> choices_;
  int64_t ended_ = 0, cached_tokens_ = 0, held_candidates_ = 0;
  bool has_streamed_ = false, has_failed_ = false;
};

}  // namespace

std::vector<Request> requests_for(const ServedModel& model, Job job, std::shared_ptr<Responder> responder) {
  const auto completion = std::make_shared<Completion>(model, std::move(job), std::move(responder));
  const GenerationConfig& generation = completion->job().generation;
  std::vector<Request> requests;
  for (const std::vector<int>& prompt : completion->job().prompts) {
    for (int64_t reply = 0; reply < completion->job().replies; ++reply) {
      const int64_t index = std::ssize(requests);
      requests.push_back({.prompt = prompt,
                          .sampling = generation.sampling_after(std::ssize(prompt)),
                          .max_tokens = std::min(generation.max_tokens, generation.max_length - std::ssize(prompt)),
                          .top_logprobs = completion->job().top_logprobs,
                          .on_token = [=](const Token& token) { return completion->on_token(index, token); },
                          .is_cancelled = [=] { return completion->is_cancelled(); },
                          .on_end = [=](const Generation& result) { completion->on_end(index, result); }});
      requests.back().sampling.seed += index;
    }
  }
  return requests;
}

}  // namespace tegula::llm
