// Tells the user how a search is going.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <functional>
#include <string>

namespace tegula::detail {

/// Without a listener, one line of a terminal is written over and over.
class ProgressLine {
 public:
  explicit ProgressLine(const std::function<void(const std::string&)>& listener) : listener_(listener) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_open_) std::fputc('\n', stderr);
  }

  void show(const std::string& line) {
    if (listener_) return listener_(line);
    if (isatty(STDERR_FILENO) == 0) return;
    // Wrapping is off meanwhile, since a line that wrapped could not be written over.
    std::fprintf(stderr, "\r\x1b[K\x1b[?7l%s\x1b[?7h", line.c_str());
    is_open_ = true;
  }

 private:
  const std::function<void(const std::string&)>& listener_;
  bool is_open_ = false;
};

}  // namespace tegula::detail
