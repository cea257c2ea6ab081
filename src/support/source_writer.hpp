// Indented C++ text, and small helpers that keep its expressions tidy.
#pragma once

#include <string>
#include <tegula/source_location.hpp>
#include <vector>

#include "support/text.hpp"

namespace tegula::detail {

class SourceWriter {
 public:
  explicit SourceWriter(int depth = 0) : depth_(depth) {}

  template <class... Arguments>
  void line(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
    write(text(pattern, arguments...));
  }
  /// A line that ends in an opening brace.
  template <class... Arguments>
  void open(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
    const std::string head = text(pattern, arguments...);
    write(head.empty() ? "{" : head + " {");
    ++depth_;
  }
  void open_else();
  void close(std::string_view suffix = "");
  /// Attributes the lines that follow to a line of the user's source.
  void locate(SourceLocation where) { where_ = where.file != nullptr ? where : SourceLocation(); }

  const std::string& source() const { return source_; }

 private:
  void write(const std::string& line);

  std::string source_;
  int depth_;
  SourceLocation where_;
  SourceLocation written_where_;
};

/// Repeats each #line before every line under it, so that a profiler blames the right line and not those after it.
std::string with_exact_lines(std::string_view source);

/// In parentheses, unless it is one word.
std::string grouped(const std::string& expression);
/// Leaves out zeros.
std::string sum_of(const std::vector<std::string>& terms);
/// Leaves out a factor of 1.
std::string product_of(const std::string& expression, const std::string& factor);
std::string all_of(const std::vector<std::string>& conditions);

}  // namespace tegula::detail
