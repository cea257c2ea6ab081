// Standard output, text from flags, and Ctrl-C.
#pragma once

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
