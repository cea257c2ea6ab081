// A request to /v1/chat/completions or /v1/completions, checked and turned into token ids.
#pragma once

#include "model/generation_config.hpp"
#include "server/reply_parser.hpp"

namespace tegula::llm {

/// All of a model but its weights. Any thread may read it.
struct ServedModel {
  std::string name;
  Tokenizer tokenizer;
  GenerationFiles generation;
  GenerationFlags defaults;  // which a request's fields replace
  int64_t context, vocabulary;
  std::optional<bool> thinks = {};

  /// Reads the folder's chat template. If it has none that works, chats are refused with the cause.
  void read_template(const std::filesystem::path& folder);
  std::optional<ChatTemplate> chat_template = {};
  std::string template_folder = {};  // which clients are not told
  std::string template_fault = "the model has no chat template";
  std::optional<int> end_of_turn = {};
  ToolSupport tools = {};
};

enum class Route { chat, completion };
inline const char* path_of(Route route) { return route == Route::chat ? "/v1/chat/completions" : "/v1/completions"; }

inline constexpr int64_t max_choices = 128;

struct Job {
  Route route = Route::chat;
  std::vector<std::vector<int>> prompts;
  int64_t replies = 1;  // to each prompt
  GenerationConfig generation;
  std::optional<int> top_logprobs;
  bool is_streamed = false, streams_usage = false;
  bool is_thinking = false;  // the prompt ends inside the reasoning
  ToolFormat tool_format = ToolFormat::none;
  bool allows_several_calls = true;
};

/// Throws an ApiError for a field that is wrong, unknown, or would change the result and is not supported.
Job read_job(const ServedModel& model, Route route, std::string_view body);

}  // namespace tegula::llm
