#include "cli/text_reader.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

#include "text/tokenizer.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {

bool becomes_readable(int descriptor, std::chrono::milliseconds patience) {
  pollfd watched{descriptor, POLLIN, 0};
  int ready = 0;
  do ready = poll(&watched, 1, static_cast<int>(std::max<int64_t>(patience.count(), 0)));
  while (ready < 0 && errno == EINTR);
  return ready != 0;
}

bool TextReader::read_more() {
  if (has_ended_) return false;
  std::array<char, 1 << 14> block;
  const ssize_t count = read(descriptor_, block.data(), block.size());
  if (count < 0) {
    // Whoever shares a pipe may have made it non-blocking.
    if (errno != EAGAIN && errno != EINTR) refuse_file(name_, "cannot read it: ", std::strerror(errno));
    becomes_readable(descriptor_, std::chrono::hours(1));
    return true;
  }
  has_ended_ = count == 0;
  text_ += decoder_.push({block.data(), static_cast<std::size_t>(count)}, has_ended_);
  if (text_.size() > max_text_bytes) refuse_file(name_, "it is over the limit of ", max_text_bytes, " bytes");
  return !has_ended_;
}

std::string TextReader::rest() {
  while (read_more()) continue;
  check_utf8(text_, name_);
  return std::exchange(text_, {});
}

std::optional<std::string> TextReader::line() {
  ++lines_;
  std::size_t searched = 0, end = 0;
  while ((end = text_.find('\n', searched)) == std::string::npos) {
    searched = text_.size();
    if (read_more() || text_.size() > searched) continue;
    if (text_.empty()) return std::nullopt;
    text_ += '\n';
  }
  std::string found = text_.substr(0, end);
  text_.erase(0, end + 1);
  if (found.ends_with('\r')) found.pop_back();
  check_utf8(found, joined("line ", lines_, " of ", name_));
  return found;
}

}  // namespace tegula::llm
