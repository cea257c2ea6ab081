// Reads text from a file or a pipe, whole or a line at a time.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "model/encoding.hpp"

namespace tegula::llm {

/// Whether a read would not block, now or within `patience`.
bool becomes_readable(int descriptor, std::chrono::milliseconds patience);

class TextReader {
 public:
  /// It does not close the descriptor. `name` is for errors.
  TextReader(int descriptor, const std::string& name) : descriptor_(descriptor), name_(name), decoder_(name) {}

  /// Waits for one more block, and returns whether the input goes on.
  bool read_more();
  std::string rest();
  /// Without its LF or CRLF; nothing at the end of the input.
  std::optional<std::string> line();

 private:
  int descriptor_;
  std::string name_;
  TextDecoder decoder_;
  std::string text_;
  int64_t lines_ = 0;
  bool has_ended_ = false;
};

}  // namespace tegula::llm
