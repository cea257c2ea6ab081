// Text that remembers which of its bytes came from a message, where a special token's spelling is only text.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

namespace tegula::llm {

class MarkedText {
 public:
  /// From the most trusted to the least.
  enum class Source : char { chat_template, message, tool_result };

  MarkedText(std::string bytes = {}, Source source = Source::chat_template)
      : bytes_(std::move(bytes)), marks_(bytes_.size(), static_cast<char>(source)) {}
  static MarkedText from_message(std::string bytes) { return {std::move(bytes), Source::message}; }

  const std::string& bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  /// The least trusted among those bytes.
  Source source(std::size_t begin, std::size_t end) const {
    const std::string_view marks = std::string_view(marks_).substr(begin, end - begin);
    return marks.empty() ? Source::chat_template : static_cast<Source>(std::ranges::max(marks));
  }
  bool touches_message(std::size_t begin, std::size_t end) const { return source(begin, end) != Source::chat_template; }

  MarkedText part(std::size_t begin, std::size_t end) const {
    MarkedText text;
    text.bytes_ = bytes_.substr(begin, end - begin);
    text.marks_ = marks_.substr(begin, end - begin);
    return text;
  }
  MarkedText& operator+=(const MarkedText& more) {
    bytes_ += more.bytes_;
    marks_ += more.marks_;
    return *this;
  }

 private:
  std::string bytes_;
  std::string marks_;  // one a byte
};

}  // namespace tegula::llm
