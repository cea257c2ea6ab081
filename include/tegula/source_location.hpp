// Where in the user's source an operation was written. clang 14 has no std::source_location.
#pragma once

namespace tegula {

struct SourceLocation {
  const char* file = "";
  int line = 0;
};

/// As a default argument, the caller's location. A helper passes it on, so that errors name the helper's caller.
constexpr SourceLocation here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }

}  // namespace tegula
