// UTF-8: checking, normalising, and decoding a stream that may break inside a character.
#pragma once

#include <string>
#include <string_view>

namespace tegula::llm {

/// Throws a tg::Error that names `source` and the byte.
void check_utf8(std::string_view text, const std::string& source);

std::string utf8_of(char32_t code_point);

/// A letter's own case, whatever its neighbours are.
std::string upper_case(char32_t code_point);
std::string lower_case(char32_t code_point);
/// As Python's str.isprintable has it.
bool is_printable(char32_t code_point);

/// These take valid UTF-8.
std::u32string code_points(std::string_view text);
std::string to_nfc(std::string_view text);

/// Gives back only whole characters, and U+FFFD for each run of bytes that cannot become one.
class Utf8Stream {
 public:
  std::string push(std::string_view bytes);
  std::string finish();

 private:
  std::string pending_;
};

}  // namespace tegula::llm
