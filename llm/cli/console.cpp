#include "cli/console.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <utility>

#include "model/encoding.hpp"
#include "model/files.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

std::atomic<bool> is_interrupted = false;

}  // namespace

std::string text_of_flag(const std::string& value, const std::string& flag) {
  check_utf8(value, flag);
  return TextDecoder(flag).push(value, true);
}

bool is_interactive() { return isatty(STDIN_FILENO); }

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    refuse_file("standard output", "cannot write it: ", std::strerror(errno));
  }
}

std::string listed(const std::vector<int>& ids, const char* separator) {
  std::string text;
  for (const int id : ids) text += (text.empty() ? "" : separator) + std::to_string(id);
  return text;
}

void Progress::show(const std::string& text) {
  const auto now = std::chrono::steady_clock::now();
  if (now < due_) return;
  is_shown_ = isatty(STDERR_FILENO);
  due_ = now + std::chrono::milliseconds(is_shown_ ? 200 : 10000);
  if (is_shown_) {
    std::fprintf(stderr, "\r%s\x1b[K", text.c_str());
  } else if (logs_) {
    warn(text);
  }
}

void Progress::erase() {
  if (std::exchange(is_shown_, false)) std::fputs("\r\x1b[K", stderr);
}

Interrupts::Interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int) { is_interrupted = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &previous_);
}

Interrupts::~Interrupts() { sigaction(SIGINT, &previous_, nullptr); }
bool Interrupts::has_come() { return is_interrupted; }
void Interrupts::forget() { is_interrupted = false; }

}  // namespace tegula::llm
