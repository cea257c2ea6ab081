// Stop strings, reasoning and tool calls, however the text is cut into tokens.
#include <gtest/gtest.h>

#include "server/reply_parser.hpp"

namespace tegula::llm {
namespace {

/// As "reasoning|content|name arguments|...".
void expect_parts(ToolFormat format, const std::string& text, const std::string& expected, bool is_thinking = false) {
  for (const std::size_t size : {std::size_t{1}, std::size_t{2}, std::size_t{5}, text.size()}) {
    ReplyParser parser(format, is_thinking);
    std::string reasoning, content, calls;
    for (std::size_t at = 0; at < text.size() + size; at += size) {
      const ReplyParts parts = parser.push(text.substr(std::min(at, text.size()), size), at >= text.size());
      reasoning += parts.reasoning, content += parts.content;
      for (const ToolCall& call : parts.calls) calls += '|' + call.name + ' ' + call.arguments;
    }
    EXPECT_EQ(reasoning + '|' + content + calls, expected) << "in pieces of " << size;
  }
}

TEST(ReplyParser, SeparatesReasoningOnlyAtTheStart) {
  expect_parts(ToolFormat::none, "<think>\na < b \n c\n</think>\n\nYes \n", "a < b \n c|Yes \n");
  expect_parts(ToolFormat::none, "so\n</think>\n\nYes", "so|Yes", true);
  expect_parts(ToolFormat::none, "<think>cut </thi", "cut </thi|");
  expect_parts(ToolFormat::none, " <thin ice <think>a</think>", "| <thin ice <think>a</think>");
}

TEST(ReplyParser, FindsCallsInEachFormat) {
  const std::string call = R"({"name": "f", "arguments": {"b": [1, 2.5], "a": "\u00e9"}})";
  const std::string found = "|f {\"b\": [1, 2.5], \"a\": \"\u00e9\"}",
                    tagged = "\n<tool_call>\n" + call + "\n</tool_call>";
  expect_parts(ToolFormat::tagged, "<think>a</think>\n\nOne moment." + tagged + tagged + "\n",
               "a|One moment." + found + found);
  expect_parts(ToolFormat::listed, "[TOOL_CALLS] [" + call + ", " + call + "]", "|" + found + found);
  expect_parts(ToolFormat::bare, R"({"name": "f", "parameters": {}})", "||f {}");
  expect_parts(ToolFormat::none, tagged, '|' + tagged);
}

TEST(ReplyParser, LeavesWhatIsNoCallAsContent) {
  for (const std::string text :
       {"<tool_call>{\"name\": 1, \"arguments\": {}}</tool_call> b", "<tool_call>{\"name\"", "a <tool"})
    expect_parts(ToolFormat::tagged, text, '|' + text);
  expect_parts(ToolFormat::bare, R"({"name": "Ann"})", R"(|{"name": "Ann"})");
}

TEST(StopFilter, HoldsBackOnlyWhatMayBeginAStop) {
  const std::vector<std::string> stops{"aab", "xyz"};
  StopFilter filter(stops);
  EXPECT_EQ(filter.push("1aa", false), "1");
  EXPECT_EQ(filter.push("a", false), "a");
  EXPECT_EQ(filter.push("xy", false), "aa");
  EXPECT_EQ(StopFilter(filter).push("", true), "xy");
  EXPECT_EQ(filter.push("z aab", false), "");
  EXPECT_TRUE(filter.has_stopped());
  EXPECT_EQ(filter.push("more", true), "");
}

}  // namespace
}  // namespace tegula::llm
