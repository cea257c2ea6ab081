#include "cli/prompt.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <memory>

#include "cli/console.hpp"
#include "cli/line_editor.hpp"
#include "cli/text_reader.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

/// Nothing tells a slow writer from a pipe that a parent left open and will never write to.
constexpr std::chrono::seconds pipe_patience(3);

bool names_standard_input(const std::string& path) {
  struct stat named {};
  struct stat input {};
  return path == "-" || (stat(path.c_str(), &named) == 0 && fstat(STDIN_FILENO, &input) == 0 &&
                         named.st_dev == input.st_dev && named.st_ino == input.st_ino);
}

std::string read_standard_input() {
  if (!is_interactive()) return TextReader(STDIN_FILENO, "standard input").rest();
  LineEditor editor(LineEditor::Ending::control_d);
  warn("reading the prompt from standard input; Ctrl-D ends it");
  return editor.read().value_or("");
}

std::string read_prompt_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) refuse_file(path, "cannot open it: ", std::strerror(errno));
  return TextReader(fileno(file.get()), path).rest();
}

}  // namespace

Prompt::Prompt(const Options& options) {
  struct stat input {};
  const bool is_piped = fstat(STDIN_FILENO, &input) == 0 &&
                        (S_ISREG(input.st_mode) || S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode));
  if (options.prompt_file ? names_standard_input(*options.prompt_file) : !options.prompt) {
    parts_.push_back(read_standard_input());
  } else {
    awaits_pipe_ = is_piped;
    if (options.prompt_file) parts_.push_back(read_prompt_file(*options.prompt_file));
  }
  if (options.prompt) parts_.push_back(text_of_flag(*options.prompt, "--prompt"));
}

std::string Prompt::text() {
  const auto left = start_ + pipe_patience - std::chrono::steady_clock::now();
  if (awaits_pipe_ && becomes_readable(STDIN_FILENO, std::chrono::ceil<std::chrono::milliseconds>(left))) {
    awaits_pipe_ = false;
    TextReader reader(STDIN_FILENO, "standard input");
    while (reader.read_more()) {
      if (becomes_readable(STDIN_FILENO, pipe_patience)) continue;
      warn("waiting for the end of standard input, which is part of the prompt");
      break;
    }
    parts_.insert(parts_.begin(), reader.rest());
  } else if (awaits_pipe_) {
    warn(joined("nothing came on standard input in ", pipe_patience.count(),
                " s, so the prompt has none of it; --prompt-file - waits for it, and </dev/null spares the wait"));
  }
  std::string whole;
  for (const std::string& part : parts_) {
    if (part.empty()) continue;
    if (!whole.empty()) whole += whole.ends_with('\n') ? "\n" : "\n\n";
    whole += part;
  }
  return whole;
}

void Prompt::refuse_late_input() const {
  if (int waiting = 0; awaits_pipe_ && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0) {
    refuse_file("standard input", "it came too late for the prompt, so the output does not reflect it; ",
                "add --prompt-file - to wait for it");
  }
}

}  // namespace tegula::llm
