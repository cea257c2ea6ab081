#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "model/files.hpp"

namespace tegula::llm {
namespace {

constexpr const char* replacement_character = "\xEF\xBF\xBD";

/// The length of the first character, or a negative number if there is no valid one.
utf8proc_ssize_t first_character(std::string_view text, int32_t& code_point) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code_point);
}

bool is_character(std::string_view bytes) {
  int32_t code_point = 0;
  return first_character(bytes, code_point) == std::ssize(bytes);
}

/// Only the second byte of a character has a narrowed range, and that range includes one of the two ends.
bool begins_character(const std::string& bytes) {
  for (std::size_t missing = 0; bytes.size() + missing <= 4; ++missing) {
    if (is_character(bytes + std::string(missing, '\x80')) || is_character(bytes + std::string(missing, '\xBF'))) {
      return true;
    }
  }
  return false;
}

}  // namespace

void check_utf8(std::string_view text, const std::string& source) {
  int32_t code_point = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto length = first_character(text.substr(at), code_point);
    if (length < 0) refuse_file(source, "it is not UTF-8, at byte ", at);
    at += length;
  }
}

std::string utf8_of(char32_t code_point) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code_point), bytes)};
}

std::string upper_case(char32_t code_point) {
  return code_point == U'\u00DF' ? "SS" : utf8_of(utf8proc_toupper(static_cast<int32_t>(code_point)));
}

std::string lower_case(char32_t code_point) { return utf8_of(utf8proc_tolower(static_cast<int32_t>(code_point))); }

bool is_printable(char32_t code_point) {
  const char kind = utf8proc_category_string(static_cast<int32_t>(code_point))[0];
  return code_point == ' ' || (kind != 'C' && kind != 'Z');
}

std::u32string code_points(std::string_view text) {
  std::u32string all;
  for (int32_t code_point = 0; !text.empty(); all += static_cast<char32_t>(code_point)) {
    text.remove_prefix(std::max<utf8proc_ssize_t>(first_character(text, code_point), 1));
  }
  return all;
}

// In steps, because utf8proc_NFC stops at a NUL and sorts combining marks in quadratic time.
std::string to_nfc(std::string_view text) {
  constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  std::vector<int32_t> points;
  for (const char32_t code_point : code_points(text)) {
    int32_t parts[4];  // no canonical decomposition is longer
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(code_point), parts, 4, options, nullptr);
    points.insert(points.end(), parts, parts + std::clamp<utf8proc_ssize_t>(count, 0, 4));
  }
  const auto order = [](int32_t point) { return utf8proc_get_property(point)->combining_class; };
  for (auto marks = points.begin(); marks != points.end();) {
    const auto end = std::find_if(marks + 1, points.end(), [&](int32_t point) { return order(point) == 0; });
    if (end - marks > 1) std::stable_sort(marks, end, [&](int32_t a, int32_t b) { return order(a) < order(b); });
    marks = end;
  }
  std::string composed;
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::find(run + 1, points.end(), 0x11A7);  // which utf8proc would drop after a Hangul syllable
    const auto count = utf8proc_normalize_utf32(&*run, end - run, options);
    std::for_each(run, run + count, [&](int32_t point) { composed += utf8_of(point); });
    run = end;
  }
  return composed;
}

std::string Utf8Stream::push(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (!begins_character(pending_ + byte)) text += finish();
    pending_ += byte;
    if (is_character(pending_)) {
      text += std::exchange(pending_, {});
    } else if (!begins_character(pending_)) {
      text += finish();
    }
  }
  return text;
}

std::string Utf8Stream::finish() { return std::exchange(pending_, {}).empty() ? "" : replacement_character; }

}  // namespace tegula::llm
