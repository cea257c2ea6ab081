#include "model/encoding.hpp"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>

#include "model/files.hpp"

namespace tegula::llm {

std::string TextDecoder::push(std::string_view bytes, bool are_last) {
  pending_ += bytes;
  if (!has_begun_) {
    constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
    // A short line must not wait for more, but every mark is outside ASCII.
    if (!are_last && pending_.size() < utf8_mark.size() && (pending_.empty() || (pending_[0] & 0x80) != 0)) return "";
    has_begun_ = true;
    if (pending_.starts_with(utf8_mark)) {
      pending_.erase(0, utf8_mark.size());
    } else if (pending_.starts_with("\xFF\xFE") || pending_.starts_with("\xFE\xFF")) {
      iconv_t converter = iconv_open("UTF-8", "UTF-16");
      if (reinterpret_cast<std::intptr_t>(converter) == -1)
        refuse_file(source_, "it is UTF-16, which this system's iconv cannot convert; save it as UTF-8");
      from_utf16_.reset(converter, iconv_close);
    }
  }
  std::string text = from_utf16_ ? convert_pending(are_last) : std::exchange(pending_, {});
  if (text.find('\0') != std::string::npos) {
    refuse_file(source_, "it has NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte-order mark; ",
                "save it as UTF-8 text");
  }
  return text;
}

std::string TextDecoder::convert_pending(bool is_last) {
  std::string text(2 * pending_.size(), 0);
  char *from = pending_.data(), *to = text.data();
  std::size_t left = pending_.size(), room = text.size();
  iconv(from_utf16_.get(), &from, &left, &to, &room);
  if (left > 0 && (is_last || errno != EINVAL))
    refuse_file(source_, "it begins as UTF-16, but has a damaged character; save it as UTF-8");
  pending_.erase(0, pending_.size() - left);
  text.resize(text.size() - room);
  return text;
}

std::string read_text(const std::filesystem::path& file, std::size_t max_bytes) {
  const MappedFile mapped(file);
  if (mapped.bytes().size() > max_bytes) {
    refuse_file(file, "it has ", mapped.bytes().size(), " bytes, and the limit is ", max_bytes);
  }
  return TextDecoder(file).push(mapped.bytes(), true);
}

}  // namespace tegula::llm
