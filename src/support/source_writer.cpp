#include "support/source_writer.hpp"

#include <algorithm>

namespace tegula::detail {

void SourceWriter::write(const std::string& line) {
  const bool same_file = std::string_view(where_.file) == written_where_.file;
  if (where_.line > 0 && line != "}" && (!same_file || where_.line != written_where_.line)) {
    // NVRTC copies the name into PTX, whose strings end at a quote mark, escaped or not.
    std::string file = where_.file;
    std::replace(file.begin(), file.end(), '"', '\'');
    // NVRTC crashes on a name that ends in a path separator.
    if (file.ends_with('/') || file.ends_with('\\')) file += '_';
    source_ += same_file ? text("#line {}\n", where_.line) : text("#line {} {}\n", where_.line, quote(file));
    written_where_ = where_;
  }
  source_.append(2 * static_cast<std::size_t>(depth_), ' ');
  source_ += line + '\n';
}

void SourceWriter::open_else() {
  --depth_;
  write("} else {");
  ++depth_;
}

void SourceWriter::close(std::string_view suffix) {
  --depth_;
  write(text("}}{}", suffix));
}

std::string with_exact_lines(std::string_view source) {
  constexpr std::string_view directive = "#line ";
  std::string result;
  std::string_view current;
  bool just_set = false;
  while (!source.empty()) {
    const std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    const bool sets = line.starts_with(directive);
    if (sets) current = line.substr(0, line.find(' ', directive.size()));
    if (!sets && !just_set && !current.empty()) result += text("{}\n", current);
    result += text("{}\n", line);
    just_set = sets;
  }
  return result;
}

std::string grouped(const std::string& expression) {
  return expression.find(' ') == std::string::npos ? expression : "(" + expression + ")";
}

std::string sum_of(const std::vector<std::string>& terms) {
  std::vector<std::string> kept = terms;
  std::erase(kept, "0");
  return kept.empty() ? "0" : join(kept, " + ");
}

std::string product_of(const std::string& expression, const std::string& factor) {
  if (expression == "0" || factor == "1") return expression;
  return text("{} * {}", grouped(expression), factor);
}

std::string all_of(const std::vector<std::string>& conditions) {
  return conditions.empty() ? "true" : join(conditions, " && ");
}

}  // namespace tegula::detail
