#include "server/conversation.hpp"

#include <algorithm>
#include <map>

#include "jinja/printing.hpp"

namespace tegula::llm {
namespace {

jinja::Value marked(const Json& text) { return MarkedText::from_message(text.string()); }

std::string content_of(const Json& content) {
  if (!content.is_array()) return content.string();
  std::string text;
  for (const Json& part : content.items()) {
    if (part["type"].string() != "text") part["type"].refuse("only text is supported");
    text += (text.empty() ? "" : "\n") + part["text"].string();
  }
  return text;
}

/// OpenAI has the arguments as the text of an object, and templates expect the object.
jinja::Value call_of(const Json& call) {
  if (call["type"].string_or("function") != "function") call["type"].refuse("only function is supported");
  const Json arguments = call["function"]["arguments"];
  jinja::Members function{{"name", marked(call["function"]["name"])}};
  try {
    function["arguments"] = jinja::from_json(arguments.string().empty() ? "{}" : arguments.string());
  } catch (const jinja::Refusal& refusal) {
    arguments.refuse(refusal.what());
  }
  return jinja::Members{{"id", marked(call["id"])}, {"type", MarkedText("function")}, {"function", function}};
}

jinja::Value message_of(const Json& json) {
  allow_only(json, {"role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content", "annotations"});
  const std::string role = json["role"].string() == "developer" ? "system" : json["role"].string();
  if (role != "system" && role != "user" && role != "assistant" && role != "tool")
    json["role"].refuse("expected system, developer, user, assistant or tool");
  const bool is_empty = role == "assistant" && !json["content"];
  const auto source = role == "tool" ? MarkedText::Source::tool_result : MarkedText::Source::message;
  jinja::Members message{{"role", MarkedText(role)},
                         {"content", MarkedText(is_empty ? "" : content_of(json["content"]), source)}};
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
    if (json[key]) message[key] = marked(json[key]);
  }
  jinja::Items calls;
  for (const Json& call : json["tool_calls"].items()) calls.push_back(call_of(call));
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  return message;
}

void check_tool(const Json& tool) {
  if (tool["type"].string() != "function") tool["type"].refuse("only function is supported");
  const Json function = tool["function"];
  if (function["name"].string().empty()) function["name"].refuse("expected a name");
  if (function["strict"].flag()) function["strict"].refuse("arguments cannot be held to a schema; leave it out");
}

}  // namespace

void allow_only(const Json& object, std::initializer_list<std::string_view> names,
                std::initializer_list<std::string_view> more) {
  for (const auto& [name, value] : object.members()) {
    if (value && std::ranges::count(names, name) + std::ranges::count(more, name) == 0)
      value.refuse("this field is not supported");
  }
}

jinja::Members template_variables(const Json& request, const jinja::Members& given, bool offers_tools) {
  jinja::Members variables;
  for (const auto& [name, value] : request["chat_template_kwargs"].members()) {
    if (name == "messages" || name == "tools" || name == "add_generation_prompt" || name.ends_with("_token"))
      value.refuse("the server sets this variable");
    variables[name] = given.get("chat_template_kwargs").members().get(name);
  }
  jinja::Items messages;
  for (const Json& message : request["messages"].items()) messages.push_back(message_of(message));
  if (messages.empty()) request["messages"].refuse("expected at least one message");
  variables["messages"] = std::move(messages);
  std::ranges::for_each(request["tools"].items(), check_tool);
  if (offers_tools) variables["tools"] = given.get("tools");
  return variables;
}

/// Templates trim and escape text, so it renders the conversation with a label in place of each, and looks for those.
void refuse_omitted(const Json& request, jinja::Members variables, const ChatTemplate& chat_template,
                    bool omits_calls) {
  const char* cause = "this model's chat template would leave it out of this conversation";
  constexpr std::string_view opening = "tegula0label";
  constexpr int first_number = 10'000'000;  // so that all have one length
  const std::vector<Json> given = request["messages"].items();
  jinja::Items messages = variables.get("messages").items();
  std::map<std::string, Json> missing;
  for (std::size_t i = 0; i < given.size(); ++i) {
    jinja::Members message = messages[i].members();
    const bool has_calls = message.contains("tool_calls");
    if (has_calls && omits_calls) given[i]["tool_calls"].refuse(cause);
    const auto label = [&](const char* key) {
      if (!message.contains(key) || message.get(key).text().size() == 0) return;
      const std::string text = joined(opening, first_number + missing.size());
      missing.emplace(text, given[i][key]);
      message[key] = MarkedText::from_message(text);
    };
    // Clients send back the words that came with a call, and repeat a function's name in its result.
    if (!has_calls) label("content");
    if (given[i]["role"].string() != "tool") label("name");
    messages[i] = std::move(message);
  }
  variables["messages"] = std::move(messages);
  std::string text;
  try {
    text = chat_template.render(variables).bytes();
  } catch (const Error&) {
    return;  // it reads the texts themselves, and has taken the real ones
  }
  for (std::size_t at = 0; (at = text.find(opening, at)) != std::string::npos; ++at)
    missing.erase(text.substr(at, opening.size() + 8));
  if (!missing.empty()) missing.begin()->second.refuse(cause);
}

}  // namespace tegula::llm
