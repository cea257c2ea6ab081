// Reads a template's text, tags and tokens on the parser's demand, and applies Jinja's rules for white space.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "jinja/value.hpp"

namespace tegula::llm::jinja {

class Scanner {
 public:
  explicit Scanner(std::string_view source);

  /// The text up to the next tag, or to the end.
  std::string text();
  /// After text(): enters the tag and returns '{' or '%', skips a comment and returns '#', or returns 0 at the end.
  char open_tag();
  void close_tag(char kind);

  /// The next token inside a tag: a word, an operator or a tag's end. Of a string, only its opening quote.
  std::string_view peek();
  bool take(std::string_view token);
  void expect(std::string_view token);
  std::string name();
  std::optional<Value> number();
  std::optional<std::string> string();

  [[noreturn]] void refuse_token(const std::string& expected);
  int line();

 private:
  std::string_view rest() const { return std::string_view(source_).substr(at_); }
  void skip_space();
  void trim_after_tag(char sign, bool is_block);
  std::string escape();

  std::string source_;
  std::size_t at_ = 0, counted_ = 0;
  int line_ = 1;
};

}  // namespace tegula::llm::jinja
