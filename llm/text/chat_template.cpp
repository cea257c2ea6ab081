#include "text/chat_template.hpp"

#include "model/encoding.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

jinja::Template read_template(const std::filesystem::path& folder) {
  for (const auto& file : {folder / "additional_chat_templates" / "default.jinja", folder / "chat_template.jinja"}) {
    if (is_present(file)) return {read_text(file, jinja::max_source_bytes), file.string()};
  }
  const auto file = folder / "tokenizer_config.json";
  const Json json = Json::read_if_present(file)["chat_template"];
  const std::string name = file.string() + ": chat_template";
  if (json.is_string()) return {json.string(), name};
  if (json.is_object() && json["default"]) return {json["default"].string(), name};
  for (const Json& named : json.items()) {
    if (named["name"].string() == "default") return {named["template"].string(), name};
  }
  refuse_file(folder, "it has no chat template, in chat_template.jinja or tokenizer_config.json; use `run --raw`");
}

}  // namespace

ChatTemplate::ChatTemplate(const std::filesystem::path& folder) : template_(read_template(folder)) {
  const TokenizerConfig config(folder);
  for (const auto& [name, spelling] : config.named) special_tokens_[name] = MarkedText(spelling);
}

MarkedText ChatTemplate::render(const std::vector<Message>& messages, std::optional<bool> thinks) const {
  jinja::Items items;
  for (const auto& [role, content] : messages) {
    check_utf8(content, "the " + role + " message");
    items.emplace_back(jinja::Members{{"role", MarkedText(role)}, {"content", MarkedText::from_message(content)}});
  }
  jinja::Members variables{{"messages", std::move(items)}};
  if (thinks) variables["enable_thinking"] = *thinks;
  return render(variables);
}

MarkedText ChatTemplate::render(const jinja::Members& given) const {
  jinja::Members variables = special_tokens_;
  variables["add_generation_prompt"] = true;
  for (const char* name : {"tools", "documents"}) variables[name] = jinja::None{};
  for (const auto& [name, value] : given.entries()) variables.set(name, value);
  return template_.render(std::move(variables));
}

bool ChatTemplate::shows(std::vector<Message> messages, std::size_t which, std::optional<bool> thinks) const {
  const std::string before = render(messages, thinks).bytes();
  messages.at(which).content += " and more";
  return render(messages, thinks).bytes() != before;
}

bool ChatTemplate::reads_thinking(const std::vector<Message>& messages) const try {
  return render(messages, true).bytes() != render(messages, false).bytes();
} catch (const Error&) {
  return true;  // it refuses one of the two
}

std::optional<int> ChatTemplate::end_of_turn(const Tokenizer& tokenizer, std::optional<bool> thinks) const {
  const std::string reply = "The earlier reply.";
  MarkedText text;
  try {
    text = render({{"user", "First?"}, {"assistant", reply}, {"user", "Second?"}}, thinks);
  } catch (const Error&) {
    return std::nullopt;  // a template for one turn may still serve `run`
  }
  const std::size_t at = text.bytes().find(reply);
  if (at == std::string::npos) return std::nullopt;
  for (const int id : tokenizer.encode(text.part(at + reply.size(), text.size()))) {
    if (tokenizer.is_special(id)) return id;
    if (tokenizer.bytes_of(id).find_first_not_of(" \n") != std::string::npos) break;
  }
  return std::nullopt;
}

}  // namespace tegula::llm
