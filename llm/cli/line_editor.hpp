// Reads messages from the terminal on standard input, with libedit's editing and history.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace tegula::llm {

/// For as long as one exists, the terminal does no editing of its own, which would cut a long line that is pasted
/// during a reply.
class LineEditor {
 public:
  enum class Ending { enter, control_d };

  explicit LineEditor(Ending ending);
  ~LineEditor();

  /// Empty if Ctrl-C dropped it, and nothing at the end of the input. It refuses a message that is not text, or is
  /// too long, and can then read the next.
  std::optional<std::string> read();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tegula::llm
