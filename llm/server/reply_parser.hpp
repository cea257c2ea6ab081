// Takes a reply's text apart as it arrives: its stop strings, its reasoning and its tool calls.
#pragma once

#include <string>
#include <vector>

#include "text/chat_template.hpp"

namespace tegula::llm {

/// Cuts the text before the first stop string, and holds back what could be the start of one.
class StopFilter {
 public:
  explicit StopFilter(const std::vector<std::string>& stops) : stops_(stops) {}
  std::string push(const std::string& text, bool is_last);
  /// A special token is no part of the text, but a stop string may spell it. The next `push` finds that.
  void add_special(std::string_view spelling);
  bool has_stopped() const { return has_stopped_; }

 private:
  const std::vector<std::string>& stops_;
  std::string held_;
  std::vector<bool> is_special_;  // for each byte of held_
  bool has_stopped_ = false;
};

/// How a model writes calls, which is always as JSON with a name and arguments.
enum class ToolFormat {
  none,
  tagged,  // Qwen's: each call between <tool_call> and </tool_call>
  listed,  // Mistral's: a list after [TOOL_CALLS]
  bare,    // Llama 3's: the whole reply is one call
};

struct ToolSupport {
  ToolFormat format = ToolFormat::none;  // also if the template leaves out the tools that are offered
  bool omits_calls = false;
};
/// By how the template writes an earlier call and its result.
ToolSupport tool_support_of(const ChatTemplate& chat_template);

struct ToolCall {
  std::string name, arguments;
};

struct ReplyParts {
  std::string reasoning, content;
  std::vector<ToolCall> calls;
};

class ReplyParser {
 public:
  /// `is_thinking` says that the prompt has opened the reasoning.
  ReplyParser(ToolFormat format, bool is_thinking)
      : format_(format), state_(is_thinking ? State::reasoning : State::start), skips_space_(is_thinking) {}

  /// What is now certain. However a text is divided among calls, the parts add up to the same. A call that is not
  /// well formed is content.
  ReplyParts push(const std::string& text, bool is_last);
  /// Whether that text begins or ends reasoning or a call. It must be pushed even if it is a special token.
  bool is_marker(std::string_view text) const;

 private:
  enum class State { start, reasoning, answer, content, call };
  bool advance(ReplyParts& parts, bool is_last);
  bool move_until(std::string_view marker, std::string& to, bool is_last);
  bool read_call(ReplyParts& parts, bool is_last);

  ToolFormat format_;
  State state_;
  bool skips_space_;
  std::string pending_;
};

}  // namespace tegula::llm
