#include "server/reply_parser.hpp"

#include <algorithm>

#include "jinja/printing.hpp"

namespace tegula::llm {
namespace {

constexpr std::string_view think_begin = "<think>", think_end = "</think>", call_end = "</tool_call>";
constexpr const char* spaces = " \t\r\n";

/// What begins a call, if anything does.
std::string_view tool_marker(ToolFormat format) {
  return format == ToolFormat::tagged ? "<tool_call>" : format == ToolFormat::listed ? "[TOOL_CALLS]" : "";
}

/// How much of the text's end is the start of `marker`.
std::size_t overlap(std::string_view text, std::string_view marker) {
  std::size_t length = std::min(text.size(), marker.size());
  while (length > 0 && !text.ends_with(marker.substr(0, length))) --length;
  return length;
}

std::string_view after_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(spaces), text.size()));
}

/// Empty unless the text is a call, or a list of calls.
std::vector<ToolCall> calls_in(std::string_view text) try {
  const jinja::Value all = jinja::from_json(text);
  std::vector<ToolCall> calls;
  for (const jinja::Value& call : all.is_list() ? all.items() : jinja::Items{all}) {
    const jinja::Members& members = call.members();
    const jinja::Value arguments = members.get(members.contains("arguments") ? "arguments" : "parameters");
    if (!arguments.is_mapping()) return {};
    jinja::Budget budget;
    calls.push_back({members.get("name").text().bytes(), jinja::to_json(arguments, budget).bytes()});
  }
  return calls;
} catch (const jinja::Refusal&) {
  return {};
}

/// Of the call to the function `called`.
ToolFormat format_of_call(const std::string& text) {
  const std::size_t call = text.find(R"({"name": "called")");
  if (call == std::string::npos) return ToolFormat::none;
  const std::string_view before(text.data(), text.find_last_not_of(" \n[", call - 1) + 1);
  for (const ToolFormat format : {ToolFormat::tagged, ToolFormat::listed}) {
    if (before.ends_with(tool_marker(format))) return format;
  }
  return before.ends_with("<|end_header_id|>") ? ToolFormat::bare : ToolFormat::none;
}

}  // namespace

std::string StopFilter::push(const std::string& text, bool is_last) {
  if (has_stopped_) return "";
  held_ += text;
  is_special_.resize(held_.size(), false);
  std::size_t end = std::string::npos, kept = 0;
  for (const std::string& stop : stops_) {
    end = std::min(end, held_.find(stop));
    if (!is_last) kept = std::max(kept, overlap(held_, stop));
  }
  has_stopped_ = end != std::string::npos;
  if (!has_stopped_) end = held_.size() - kept;
  std::string ready;
  for (std::size_t i = 0; i < end; ++i) {
    if (!is_special_[i]) ready += held_[i];
  }
  held_.erase(0, end);
  is_special_.erase(is_special_.begin(), is_special_.begin() + static_cast<int64_t>(end));
  return ready;
}

void StopFilter::add_special(std::string_view spelling) {
  if (std::ranges::none_of(stops_, [&](const std::string& stop) { return stop.find(spelling) != std::string::npos; }))
    return;
  held_ += spelling;
  is_special_.resize(held_.size(), true);
}

ToolSupport tool_support_of(const ChatTemplate& chat_template) try {
  const jinja::Value probe = jinja::from_json(R"({
    "tools": [{"type": "function", "function": {"name": "offered", "description": "",
                                                "parameters": {"type": "object", "properties": {}}}}],
    "messages": [{"role": "user", "content": "?"},
                 {"role": "assistant", "content": "", "tool_calls": [
                   {"id": "123456789", "type": "function", "function": {"name": "called", "arguments": {"a": 1}}}]},
                 {"role": "tool", "tool_call_id": "123456789", "content": "answered"}]})");
  const std::string text = chat_template.render(probe.members()).bytes();
  const auto lacks = [&](const char* word) { return text.find(word) == std::string::npos; };
  return {lacks("offered") ? ToolFormat::none : format_of_call(text), lacks("called")};
} catch (const Error&) {
  return {};
}

ReplyParts ReplyParser::push(const std::string& text, bool is_last) {
  pending_ += text;
  ReplyParts parts;
  while (advance(parts, is_last)) continue;
  return parts;
}

bool ReplyParser::is_marker(std::string_view text) const {
  return text == think_begin || text == think_end || text == tool_marker(format_) ||
         (format_ == ToolFormat::tagged && text == call_end);
}

/// Returns whether it has reached another state.
bool ReplyParser::advance(ReplyParts& parts, bool is_last) {
  const std::string_view rest = after_spaces(pending_);
  const auto go_to = [&](State state) { return state_ = state, true; };
  if (skips_space_ && (state_ == State::reasoning || state_ == State::answer || state_ == State::content) &&
      rest.size() < pending_.size())
    return pending_.erase(0, pending_.size() - rest.size()), true;
  switch (state_) {
    case State::start:
      if (!rest.starts_with(think_begin)) return (is_last || !think_begin.starts_with(rest)) && go_to(State::answer);
      pending_.erase(0, pending_.size() - rest.size() + think_begin.size());
      skips_space_ = true;
      return go_to(State::reasoning);
    case State::reasoning: return move_until(think_end, parts.reasoning, is_last) && go_to(State::answer);
    case State::answer:
      if (rest.empty() && !is_last) return false;
      return go_to(format_ == ToolFormat::bare && rest.starts_with('{') ? State::call : State::content);
    case State::content: return move_until(tool_marker(format_), parts.content, is_last) && go_to(State::call);
    case State::call: return read_call(parts, is_last) && go_to(State::content);
  }
  return false;
}

/// Moves the text up to the marker, less the white space around that. Returns whether it has passed the marker.
bool ReplyParser::move_until(std::string_view marker, std::string& to, bool is_last) {
  if (pending_.empty()) return false;
  const std::size_t found = marker.empty() ? std::string::npos : pending_.find(marker);
  const bool is_found = found != std::string::npos;
  std::string_view ready = pending_;
  if (is_found || (!is_last && !marker.empty())) {
    ready = ready.substr(0, is_found ? found : ready.size() - overlap(ready, marker));
    ready = ready.substr(0, ready.find_last_not_of(spaces) + 1);
  }
  to += ready;
  pending_.erase(0, is_found ? found + marker.size() : ready.size());
  skips_space_ = is_found && state_ == State::reasoning;
  return is_found;
}

bool ReplyParser::read_call(ReplyParts& parts, bool is_last) {
  const std::size_t end = format_ == ToolFormat::tagged ? pending_.find(call_end) : std::string::npos;
  if (end == std::string::npos && !is_last) return false;
  const std::vector<ToolCall> calls = calls_in(std::string_view(pending_).substr(0, end));
  const std::size_t length = end == std::string::npos ? pending_.size() : end + call_end.size();
  if (calls.empty()) parts.content.append(tool_marker(format_)).append(pending_, 0, length);
  parts.calls.insert(parts.calls.end(), calls.begin(), calls.end());
  pending_.erase(0, length);
  skips_space_ = !calls.empty();
  return true;
}

}  // namespace tegula::llm
