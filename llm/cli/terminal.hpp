// The terminal on standard input: its modes, which are put back however the process ends, and its keys.
#pragma once

#include <cstdio>
#include <deque>
#include <memory>
#include <optional>

namespace tegula::llm {

/// While one exists, the terminal brackets what is pasted. There may be one at a time.
class Terminal {
 public:
  /// What next() gives in place of a character.
  static constexpr int end = -1, signalled = -2, invalid = -3;

  Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  /// It writes to the terminal, wherever standard error goes.
  FILE* screen() const { return screen_.get(); }

  /// Waits for a character of UTF-8.
  int next();
  /// The next byte, if it follows sooner than anyone types.
  std::optional<unsigned char> peek();

  /// Notes that what has arrived so far was typed before there was a prompt to paste at.
  void mark_typed_ahead();
  /// Of the character that next() gave last.
  bool was_typed_ahead() const { return was_typed_ahead_; }
  /// Whether the process has been stopped and continued since the last call.
  static bool has_resumed();

 private:
  bool read_available();

  std::unique_ptr<FILE, int (*)(FILE*)> screen_;
  std::deque<char> bytes_;
  std::size_t typed_ahead_ = 0;
  bool was_typed_ahead_ = false;
};

}  // namespace tegula::llm
