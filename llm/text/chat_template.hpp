// A model's own chat template, given what transformers gives it.
#pragma once

#include <filesystem>
#include <optional>

#include "jinja/template.hpp"
#include "text/tokenizer.hpp"

namespace tegula::llm {

struct Message {
  std::string role;
  std::string content;
};

class ChatTemplate {
 public:
  /// Reads chat_template.jinja, or else the template in tokenizer_config.json.
  explicit ChatTemplate(const std::filesystem::path& folder);

  /// The conversation, ending where the assistant's reply begins. Without `thinks`, the template chooses.
  MarkedText render(const std::vector<Message>& messages, std::optional<bool> thinks) const;
  /// The same for any `messages`, with `tools` or other variables. Their text must be marked as a message's.
  MarkedText render(const jinja::Members& variables) const;

  /// Whether the rendered text depends on message `which`.
  bool shows(std::vector<Message> messages, std::size_t which, std::optional<bool> thinks) const;
  bool reads_thinking(const std::vector<Message>& messages) const;
  /// The special token that follows an earlier reply, which the model has learnt to end its own with.
  std::optional<int> end_of_turn(const Tokenizer& tokenizer, std::optional<bool> thinks) const;

 private:
  jinja::Template template_;
  jinja::Members special_tokens_;
};

}  // namespace tegula::llm
