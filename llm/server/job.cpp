#include "server/job.hpp"

#include <algorithm>
#include <charconv>
#include <random>

#include "engine/request.hpp"
#include "jinja/printing.hpp"
#include "server/conversation.hpp"
#include "server/response.hpp"

namespace tegula::llm {
namespace {

constexpr std::size_t max_stops = 16, max_stop_bytes = 256, max_biases = 1024;
/// Reading a value takes far more time and memory than its few bytes. A completion may list the longest context's ids.
constexpr int max_chat_values = 1 << 17, max_completion_values = 1 << 19;

void check_fields(const Json& request, Route route) {
  // Those from `user` on change no result.
  const std::initializer_list<std::string_view> shared{"model",
                                                       "n",
                                                       "max_tokens",
                                                       "temperature",
                                                       "top_p",
                                                       "top_k",
                                                       "min_p",
                                                       "seed",
                                                       "presence_penalty",
                                                       "frequency_penalty",
                                                       "repetition_penalty",
                                                       "logit_bias",
                                                       "logprobs",
                                                       "stop",
                                                       "ignore_eos",
                                                       "stream",
                                                       "stream_options",
                                                       "user",
                                                       "metadata",
                                                       "safety_identifier",
                                                       "service_tier",
                                                       "prediction",
                                                       "prompt_cache_key",
                                                       "prompt_cache_retention",
                                                       "prompt_cache_options"};
  const auto only_if = [&](const char* key, bool is_neutral, const char* neutral) {
    if (!is_neutral) request[key].refuse("only ", neutral, " is supported");
  };
  allow_only(request["stream_options"], {"include_usage", "include_obfuscation"});
  if (route == Route::completion) {
    allow_only(request, shared, {"prompt", "echo", "suffix", "best_of"});
    only_if("echo", !request["echo"].flag(), "false");
    only_if("suffix", request["suffix"].string_or("").empty(), "an empty one");
    const auto count = [&](const char* key) { return request[key] ? request[key].integer(0, INT32_MAX) : 1; };
    return only_if("best_of", !request["best_of"] || count("best_of") == count("n"), "the value of n");
  }
  allow_only(request, shared,
             {"messages", "max_completion_tokens", "top_logprobs", "tools", "tool_choice", "parallel_tool_calls",
              "reasoning_effort", "chat_template_kwargs", "response_format", "modalities", "verbosity", "store"});
  only_if("response_format", !request["response_format"] || request["response_format"]["type"].string() == "text",
          "the type text");
  for (const Json& kind : request["modalities"].items()) only_if("modalities", kind.string() == "text", "text");
  only_if("verbosity", request["verbosity"].string_or("medium") == "medium", "medium");
  only_if("store", !request["store"].flag(), "false");
  only_if("reasoning_effort", request["reasoning_effort"].string_or("none") == "none", "none");
  const Json choice = request["tool_choice"];
  only_if("tool_choice", !choice || (choice.is_string() && (choice.string() == "auto" || choice.string() == "none")),
          "auto or none");
}

GenerationConfig read_generation(const ServedModel& model, const Json& request, Route route) {
  GenerationFlags flags = model.defaults;
  const auto read = [&](const char* key, double lowest, double highest, std::optional<float>& target) {
    if (request[key]) target = static_cast<float>(request[key].number(lowest, highest));
  };
  read("temperature", 0, 2, flags.temperature);
  read("top_p", 0, 1, flags.top_p);
  read("min_p", 0, 1, flags.min_p);
  read("repetition_penalty", 1e-3, 1e3, flags.repetition_penalty);
  if (flags.top_p) flags.top_p = std::max(*flags.top_p, 1e-9f);
  if (request["top_k"]) flags.top_k = std::max<int64_t>(request["top_k"].integer(-1, INT32_MAX), 0);
  if (route == Route::completion && !flags.max_tokens) flags.max_tokens = 16;
  for (const char* key : {"max_tokens", "max_completion_tokens"}) {
    if (request[key]) flags.max_tokens = request[key].integer(route == Route::chat ? 1 : 0, INT32_MAX);
  }

  GenerationConfig generation = model.generation.with(flags);
  Sampling& sampling = generation.sampling;
  sampling.seed = request["seed"] ? request["seed"].integer(INT64_MIN, INT64_MAX) : std::random_device()();
  const auto penalty = [&](const char* key) {
    return static_cast<float>(request[key] ? request[key].number(-2, 2) : 0);
  };
  sampling.presence_penalty = penalty("presence_penalty");
  sampling.frequency_penalty = penalty("frequency_penalty");
  for (const auto& [key, bias] : request["logit_bias"].members()) {
    if (sampling.biases.size() == max_biases) request["logit_bias"].refuse("the limit is ", max_biases, " tokens");
    int id = -1;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc{} || end != key.data() + key.size() || id < 0 || id >= model.vocabulary)
      bias.refuse("its key must be a token id below ", model.vocabulary);
    sampling.biases.emplace_back(id, static_cast<float>(bias.number(-100, 100)));
  }

  const std::vector<Json> stops = request["stop"].is_string() ? std::vector{request["stop"]} : request["stop"].items();
  if (stops.size() > max_stops) request["stop"].refuse("the limit is ", max_stops, " strings");
  for (const Json& stop : stops) {
    if (stop.string().empty() || stop.string().size() > max_stop_bytes)
      stop.refuse("expected 1 to ", max_stop_bytes, " bytes");
    generation.stop_strings.push_back(stop.string());
  }
  for (const auto id : {model.tokenizer.end_id(), route == Route::chat ? model.end_of_turn : std::nullopt}) {
    if (id) generation.end_ids.push_back(*id);
  }
  if (request["ignore_eos"].flag()) generation.end_ids.clear();
  return generation;
}

void read_chat(const ServedModel& model, const Json& request, std::string_view body, Job& job) {
  if (!model.chat_template) throw ApiError(400, model.template_fault + "; use /v1/completions", "", "messages");
  const bool offers_tools = !request["tools"].items().empty() && request["tool_choice"].string_or("auto") == "auto";
  if (offers_tools && model.tools.format == ToolFormat::none)
    request["tools"].refuse("this model's chat template has no tools, or writes their calls in an unknown form");
  if (offers_tools) job.tool_format = model.tools.format;
  job.allows_several_calls = request["parallel_tool_calls"].flag(true);
  const Json count = request["top_logprobs"];
  if (request["logprobs"].flag()) job.top_logprobs = count ? static_cast<int>(count.integer(0, max_top_logprobs)) : 0;
  if (count && !job.top_logprobs && count.integer(0, max_top_logprobs) > 0)
    count.refuse("it needs logprobs to be true");

  jinja::Members variables = template_variables(request, jinja::from_json(body).members(), offers_tools);
  if (model.thinks && !variables.contains("enable_thinking")) variables["enable_thinking"] = *model.thinks;
  if (request["reasoning_effort"]) variables["enable_thinking"] = false;
  const MarkedText text = model.chat_template->render(variables);
  refuse_omitted(request, variables, *model.chat_template, model.tools.omits_calls);
  const std::size_t end = text.bytes().find_last_not_of('\n') + 1;
  job.is_thinking =
      std::string_view(text.bytes()).substr(0, end).ends_with("<think>") && !text.touches_message(end - 1, end);
  if (request["reasoning_effort"] && job.is_thinking)
    request["reasoning_effort"].refuse("this model's chat template always makes it think");
  job.prompts.push_back(model.tokenizer.encode(text));
}

void read_completion(const ServedModel& model, const Json& request, Job& job) {
  if (request["logprobs"]) job.top_logprobs = static_cast<int>(request["logprobs"].integer(0, max_top_logprobs));
  const Json given = request["prompt"];
  std::vector<Json> prompts = given.is_string() ? std::vector{given} : given.items();
  if (prompts.empty()) given.refuse("expected a string, token ids, or a list of either");
  if (!prompts[0].is_string() && !prompts[0].is_array()) prompts = {given};
  if (std::ssize(prompts) * job.replies > max_choices)
    given.refuse("with n, it asks for over ", max_choices, " replies");
  for (const Json& prompt : prompts) {
    std::vector<int>& ids = job.prompts.emplace_back();
    if (prompt.is_string()) {
      ids = model.tokenizer.encode_document(prompt.string());
    } else {
      for (const Json& id : prompt.items()) ids.push_back(static_cast<int>(id.integer(0, model.vocabulary - 1)));
    }
  }
}

void check_prompt(const ServedModel& model, const Job& job, const std::vector<int>& ids) {
  const char* param = job.route == Route::chat ? "messages" : "prompt";
  if (ids.empty()) throw ApiError(400, "the prompt has no tokens", "", param);
  if (const int64_t room = std::min(model.context, job.generation.max_length); std::ssize(ids) >= room) {
    throw ApiError(
        400, joined("the prompt has ", ids.size(), " tokens, which leaves no room for a reply in a context of ", room),
        "context_length_exceeded", param);
  }
  if (const int id = std::ranges::max(ids); id >= model.vocabulary)
    throw ApiError(400, joined("the tokenizer gives the id ", id, ", which the model lacks"), "", param);
}

}  // namespace

void ServedModel::read_template(const std::filesystem::path& folder) try {
  const ChatTemplate found(folder);
  if (!found.shows({{"user", "Hello"}}, 0, thinks)) throw Error("the chat template leaves out the user's message");
  end_of_turn = found.end_of_turn(tokenizer, thinks);
  tools = tool_support_of(found);
  chat_template = found;
  template_folder = folder / "";
} catch (const Error& error) {
  warn(joined("chat requests will be refused: ", error.what()));
  template_fault = "the model has no chat template that works";
}

Job read_job(const ServedModel& model, Route route, std::string_view body) try {
  const Json request = Json::parse(body, "the request", route == Route::chat ? max_chat_values : max_completion_values);
  check_fields(request, route);
  if (request["model"].string_or(model.name) != model.name) {
    throw ApiError(
        404, joined("the model ", excerpt(request["model"].string()), " is not served; ", excerpt(model.name), " is"),
        "model_not_found", "model");
  }
  Job job;
  job.route = route;
  job.replies = request["n"] ? request["n"].integer(1, max_choices) : 1;
  job.generation = read_generation(model, request, route);
  job.is_streamed = request["stream"].flag();
  job.streams_usage = request["stream_options"]["include_usage"].flag();
  route == Route::chat ? read_chat(model, request, body, job) : read_completion(model, request, job);
  for (const std::vector<int>& ids : job.prompts) check_prompt(model, job, ids);
  return job;
} catch (const ApiError&) {
  throw;
} catch (const JsonError& error) {
  throw ApiError(400, error.what(), "", error.place);
} catch (const Error& error) {
  const std::string message = error.what();
  throw ApiError(400, message.substr(message.starts_with(model.template_folder) ? model.template_folder.size() : 0));
} catch (const jinja::Refusal& refusal) {
  throw ApiError(400, joined("the request: ", refusal.what()));
}

}  // namespace tegula::llm
