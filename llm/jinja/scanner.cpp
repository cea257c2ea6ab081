#include "jinja/scanner.hpp"

#include <algorithm>
#include <charconv>

#include "jinja/operations.hpp"
#include "model/files.hpp"
#include "text/unicode.hpp"

namespace tegula::llm::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace

Scanner::Scanner(std::string_view source) {
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") source_ += source[i] == '\r' ? '\n' : source[i];
  }
  if (source_.ends_with('\n')) source_.pop_back();
}

std::string Scanner::text() {
  const std::size_t begin = at_;
  while (at_ < source_.size() && !rest().starts_with("{{") && !rest().starts_with("{%") && !rest().starts_with("{#"))
    ++at_;
  const std::string_view text = std::string_view(source_).substr(begin, at_ - begin);
  if (rest().empty()) return std::string(text);
  const char kind = source_[at_ + 1], sign = source_[at_ + 2];
  const std::size_t trimmed = without_trailing(text, white_space).size();
  if (sign == '-') return std::string(text.substr(0, trimmed));
  // lstrip_blocks: a statement or comment takes its indentation with it.
  const std::size_t last_line = text.rfind('\n') + 1;
  const bool begins_line = last_line > 0 || begin == 0 || source_[begin - 1] == '\n';
  return std::string(kind != '{' && sign != '+' && begins_line && trimmed <= last_line ? text.substr(0, last_line)
                                                                                       : text);
}

char Scanner::open_tag() {
  if (rest().empty()) return 0;
  const char kind = source_[at_ + 1];
  at_ += 2;
  if (rest().starts_with('-') || rest().starts_with('+')) ++at_;
  if (kind == '#') {
    const std::size_t length = rest().find("#}");
    if (length == std::string::npos) throw Refusal("a comment is never closed");
    at_ += length + 2;
    trim_after_tag(length > 0 ? source_[at_ - 3] : ' ', true);
  }
  return kind;
}

void Scanner::close_tag(char kind) {
  skip_space();
  const char sign = source_[at_];
  if (sign == '-' || (sign == '+' && kind == '%')) ++at_;
  const std::string end = kind == '%' ? "%}" : "}}";
  if (!rest().starts_with(end)) refuse_token(end);
  at_ += 2;
  trim_after_tag(sign, kind == '%');
}

void Scanner::trim_after_tag(char sign, bool is_block) {
  if (sign == '-') return skip_space();
  if (is_block && sign != '+' && rest().starts_with('\n')) ++at_;  // trim_blocks
}

void Scanner::skip_space() { at_ = source_.size() - without_leading(rest(), white_space).size(); }

std::string_view Scanner::peek() {
  skip_space();
  const std::string_view next = rest();
  for (const std::string_view token : {"-}}", "-%}", "+%}", "%}", "==", "!=", "<=", ">=", "//", "**"}) {
    if (next.starts_with(token)) return token;
  }
  return next.substr(
      0, std::max<std::size_t>(std::find_if_not(next.begin(), next.end(), is_word_character) - next.begin(), 1));
}

bool Scanner::take(std::string_view token) {
  if (peek() != token) return false;
  at_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!take(token)) refuse_token(std::string(token));
}

std::string Scanner::name() {
  const std::string_view word = peek();
  if (word.empty() || !is_word_character(word[0]) || is_digit(word[0])) refuse_token("a name or a value");
  if (word.size() > 128) throw Refusal("a name is longer than 128 letters");
  at_ += word.size();
  return std::string(word);
}

std::optional<Value> Scanner::number() {
  const std::string_view word = peek();
  if (word.empty() || !is_digit(word[0])) return std::nullopt;
  if (const std::string_view after = rest().substr(word.size());
      after.size() > 1 && after[0] == '.' && is_digit(after[1])) {
    double real = 0;
    const auto [end, error] = std::from_chars(&source_[at_], source_.data() + source_.size(), real);
    if (error != std::errc{}) refuse_token("a finite number");
    at_ = end - source_.data();
    return real;
  }
  int64_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc{} || end != word.data() + word.size() || *end == '.') refuse_token("a 64-bit integer");
  at_ += word.size();
  return number;
}

std::optional<std::string> Scanner::string() {
  std::optional<std::string> text;
  while (peek() == "'" || peek() == "\"") {  // neighbours join, as in Python
    if (!text) text.emplace();
    const char quote = source_[at_++];
    for (char c = 0; c != quote;) {
      if (rest().empty()) throw Refusal("a string is never closed");
      c = source_[at_++];
      if (c != quote) *text += c == '\\' ? escape() : std::string(1, c);
    }
  }
  return text;
}

std::string Scanner::escape() {
  const char letter = source_[at_];
  if (const auto known = std::string_view("nrt\\'\"").find(letter); known != std::string::npos) {
    ++at_;
    return {"\n\r\t\\'\""[known]};
  }
  const std::size_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
  if (uint32_t code = 0; (letter == 'x' || letter == 'u' || letter == 'U') && rest().size() > count) {
    const char* digits = rest().data() + 1;
    const auto [end, error] = std::from_chars(digits, digits + count, code, 16);
    if (end == digits + count && code < 0x110000 && (code < 0xD800 || code > 0xDFFF)) {
      at_ += 1 + count;
      return utf8_of(code);
    }
  }
  refuse_token("a supported escape");
}

void Scanner::refuse_token(const std::string& expected) {
  throw Refusal("expected " + expected + ", not " +
                (rest().empty() ? "the end" : excerpt(rest().substr(0, rest().find('\n')))));
}

int Scanner::line() {
  for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n';
  return line_;
}

}  // namespace tegula::llm::jinja
