// fmt's implementation is compiled here alone, so that nothing has to link it and other files stay quick to build.
#define FMT_HEADER_ONLY
#include "support/text.hpp"

#include <fmt/format.h>

namespace tegula::detail {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string describe(SourceLocation where) {
  const std::string_view path = where.file != nullptr ? where.file : "";
  return text("{}:{}", path.substr(path.find_last_of('/') + 1), where.line);
}

std::string quote(std::string_view raw) {
  std::string quoted = "\"";
  for (const char letter : raw) {
    // A question mark could start a trigraph.
    const bool plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\' && letter != '?';
    quoted += plain ? std::string(1, letter) : text("\\{:03o}", static_cast<unsigned char>(letter));
  }
  return quoted + '"';
}

std::string identifier(std::string_view raw) {
  constexpr std::size_t max_length = 64;
  std::string name;
  for (const char letter : raw.substr(0, max_length)) {
    const bool plain =
        (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9');
    name += plain ? letter : '_';
  }
  return name;
}

}  // namespace tegula::detail
