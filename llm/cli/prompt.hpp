// The prompt of `run` or `tokenize`: standard input, --prompt-file and --prompt, in that order.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cli/commands.hpp"

namespace tegula::llm {

class Prompt {
 public:
  /// Reads all but a pipe that no flag asks for, which has until text() to deliver.
  explicit Prompt(const Options& options);

  /// The parts, with a blank line between them. Call it once.
  std::string text();
  /// Throws if a pipe that text() gave up on has delivered since.
  void refuse_late_input() const;

 private:
  std::vector<std::string> parts_;
  bool awaits_pipe_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tegula::llm
