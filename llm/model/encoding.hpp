// Text as editors and shells save it: UTF-8, with or without a byte-order mark, or UTF-16 with one.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace tegula::llm {

/// Gives UTF-8 without the mark, and refuses a NUL. What was UTF-8 already is left for its reader to check.
class TextDecoder {
 public:
  explicit TextDecoder(std::string source) : source_(std::move(source)) {}

  /// Holds back what the next bytes may complete, unless these are the last.
  std::string push(std::string_view bytes, bool are_last);

 private:
  std::string convert_pending(bool is_last);

  std::string source_, pending_;
  bool has_begun_ = false;
  std::shared_ptr<void> from_utf16_;
};

std::string read_text(const std::filesystem::path& file, std::size_t max_bytes);

}  // namespace tegula::llm
