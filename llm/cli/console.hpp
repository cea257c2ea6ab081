// Standard output, text from flags, progress, and Ctrl-C.
#pragma once

#include <chrono>
#include <csignal>
#include <string>
#include <vector>

namespace tegula::llm {

/// Checked, and without the byte-order mark that `"$(cat file)"` passes on.
std::string text_of_flag(const std::string& value, const std::string& flag);
/// Whether standard input is a terminal.
bool is_interactive();

/// Writes to standard output at once.
void print(const std::string& text);
std::string listed(const std::vector<int>& ids, const char* separator);

/// A line on standard error for work that takes over a second. On a terminal it is rewritten in place, and then erased.
class Progress {
 public:
  /// Where standard error is not a terminal, it prints a line every 10 s if it `logs`, and else nothing.
  explicit Progress(bool logs = false) : logs_(logs) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  void show(const std::string& text);
  void erase();

 private:
  bool logs_, is_shown_ = false;
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
};

/// While one exists, Ctrl-C sets a flag instead of ending the process.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  static bool has_come();
  static void forget();

 private:
  struct sigaction previous_ {};
};

}  // namespace tegula::llm
