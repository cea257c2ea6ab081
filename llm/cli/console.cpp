#include "cli/console.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>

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
