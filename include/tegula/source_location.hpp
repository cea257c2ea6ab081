// Where in the user's source an operation was written. clang 14 has no std::source_location.
#pragma once

#include <type_traits>

namespace tegula {

struct SourceLocation {
  constexpr SourceLocation() = default;
  /// A template, so that the 0 of a list such as {0, 2} is not taken for a null pointer.
  template <class Text, std::enable_if_t<std::is_convertible_v<Text, const char*>, int> = 0>
  constexpr SourceLocation(Text file_name, int line_number) : file(file_name), line(line_number) {}

  const char* file = "";
  int line = 0;
};

/// As a default argument, the caller's location. A helper passes it on, so that errors name the helper's caller.
constexpr SourceLocation here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }

}  // namespace tegula
