#include "cli/commands.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/console.hpp"
#include "cli/line_editor.hpp"
#include "cli/prompt.hpp"
#include "cli/replier.hpp"
#include "cli/text_reader.hpp"
#include "hub/hub.hpp"
#include "text/chat_template.hpp"

namespace tegula::llm {
namespace {

constexpr const char* chat_help = R"(/clear      start again
/exit       end the chat, as Ctrl-D does
/help       show this
Alt-Enter   start a new line, as \ and Enter do
Up, Down    recall this chat's messages
Ctrl-C      stop the reply, or drop the unsent message
)";

std::vector<Message> opening(const Options& options) {
  if (!options.system) return {};
  return {{"system", text_of_flag(*options.system, "--system")}};
}

std::vector<Message> one_turn(const Options& options, const std::string& prompt) {
  std::vector<Message> messages = opening(options);
  messages.push_back({"user", prompt});
  return messages;
}

/// The model's template, if it passes on what the user gives it.
ChatTemplate checked_template(const Options& options, const std::filesystem::path& folder) {
  ChatTemplate chat_template(folder);
  const std::vector<Message> messages = one_turn(options, "Hello");
  if (!chat_template.shows(messages, messages.size() - 1, options.thinks))
    refuse_file(folder, "its chat template leaves out the user's message; use `run --raw`");
  if (options.system && !chat_template.shows(messages, 0, options.thinks))
    refuse_file(folder, "its chat template leaves out the system message; put the text of --system in the prompt");
  if (options.thinks && !chat_template.reads_thinking(messages))
    warn(joined(*options.thinks ? "--think" : "--no-think", " changes nothing in this model's chat template"));
  return chat_template;
}

void report_dropped_bytes(const std::string& text, const Tokenizer& tokenizer) {
  const auto is_dropped = [&](char byte) { return !tokenizer.has_byte(byte); };
  if (const auto first = std::ranges::find_if(text, is_dropped); first != text.end()) {
    warn(joined("the model has no token for ", std::ranges::count_if(text, is_dropped),
                " of the text's bytes, so it does not see them; the first is at byte ", first - text.begin()));
  }
}

/// A line, continued wherever one ends in a backslash.
std::optional<std::string> read_piped_message(TextReader& reader) {
  std::string message;
  while (const std::optional<std::string> line = reader.line()) {
    message += *line;
    if (!line->ends_with('\\')) return message;
    if (message.size() > max_text_bytes)
      refuse_file("standard input", "a message is over the limit of ", max_text_bytes, " bytes");
    message.back() = '\n';
  }
  return message.empty() ? std::nullopt : std::optional(message);
}

}  // namespace

int run_command(const Options& options) {
  Prompt prompt(options);
  const auto folder = find_model(options.model);
  Replier replier(options, folder);
  const std::string text = prompt.text();
  std::vector<int> ids;
  if (options.is_raw) {
    ids = replier.tokenizer().encode_document(text);
  } else {
    const ChatTemplate chat_template = checked_template(options, folder);
    ids = replier.tokenizer().encode(chat_template.render(one_turn(options, text), options.thinks));
    replier.also_end_at(chat_template.end_of_turn(replier.tokenizer(), options.thinks));
  }
  report_dropped_bytes(text, replier.tokenizer());
  replier.check(ids);
  replier.load();
  prompt.refuse_late_input();
  const Interrupts interrupts;
  try {
    replier.reply(ids);
  } catch (const Error&) {
    if (!Interrupts::has_come()) throw;  // Ctrl-C also reaches a compiler that is at work on a kernel
  }
  if (Interrupts::has_come()) return exit_interrupted;
  prompt.refuse_late_input();
  return 0;
}

int chat_command(const Options& options) {
  // First, so that a message that is pasted while the model loads arrives whole.
  std::optional<LineEditor> editor;
  if (is_interactive()) editor.emplace(LineEditor::Ending::enter);
  TextReader reader(STDIN_FILENO, "standard input");
  const auto folder = find_model(options.model);
  Replier replier(options, folder);
  const ChatTemplate chat_template = checked_template(options, folder);
  replier.also_end_at(chat_template.end_of_turn(replier.tokenizer(), options.thinks));
  replier.load();
  const Interrupts interrupts;
  if (editor) warn("Ctrl-C stops a reply, Ctrl-D ends the chat, and /help lists the rest");

  for (std::vector<Message> messages = opening(options);;) {
    const std::size_t earlier = messages.size();
    try {
      const std::optional<std::string> message = editor ? editor->read() : read_piped_message(reader);
      if (!message || *message == "/exit") return 0;
      if (*message == "/help") std::fputs(chat_help, stderr);
      if (*message == "/clear") messages = opening(options);
      if (*message == "/clear" || *message == "/help" || message->empty()) continue;
      Interrupts::forget();
      messages.push_back({"user", *message});
      // All of it, because a template may rewrite earlier turns. The engine computes only what has changed.
      const std::vector<int> ids = replier.tokenizer().encode(chat_template.render(messages, options.thinks));
      report_dropped_bytes(*message, replier.tokenizer());
      replier.check(ids, earlier > (options.system ? 1 : 0));
      messages.push_back({"assistant", replier.reply(ids)});
    } catch (const Error& error) {
      const bool is_interrupt = Interrupts::has_come() && messages.size() > earlier;
      if (!editor && !is_interrupt) throw;
      messages.resize(earlier);
      warn(joined(is_interrupt ? "interrupted" : error.what(), "; that message is left out of the chat"));
    }
  }
}

int tokenize_command(const Options& options) {
  Prompt prompt(options);
  const auto folder = find_model(options.model, Needs::text);
  const Tokenizer tokenizer = Tokenizer::read(folder);
  const std::string text = prompt.text();
  const std::vector<int> ids =
      options.is_raw ? tokenizer.encode_document(text)
                     : tokenizer.encode(ChatTemplate(folder).render(one_turn(options, text), options.thinks));
  report_dropped_bytes(text, tokenizer);
  prompt.refuse_late_input();
  if (!options.prints_json) {
    print(listed(ids, " ") + '\n');
    return 0;
  }
  std::string bytes;
  for (const int id : ids) bytes += tokenizer.bytes_of(id);
  print(joined(R"({"ids": [)", listed(ids, ", "), R"(], "text": )", json_string(bytes), "}\n"));
  return 0;
}

}  // namespace tegula::llm
