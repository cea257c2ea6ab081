#include "cli/terminal.hpp"

#include <fcntl.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <cwchar>

#include "cli/console.hpp"
#include "cli/text_reader.hpp"
#include "model/files.hpp"

namespace tegula::llm {
namespace {

constexpr std::chrono::milliseconds burst_gap(25);

// For signal handlers.
termios original_modes;
std::atomic<int> screen_descriptor = -1;
std::atomic<bool> can_bracket = false, was_resumed = false;

void bracket_pastes(bool is_on) {
  const std::string_view request = is_on ? "\x1b[?2004h" : "\x1b[?2004l";
  if (can_bracket && write(screen_descriptor, request.data(), request.size()) < 0) can_bracket = false;
}

void restore_terminal() {
  bracket_pastes(false);
  tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
}

void handle(int number, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  sigaction(number, &action, nullptr);
}

/// Takes the signal's default action, with the terminal as the shell expects it.
void pass_on(int number) {
  const int cause = errno;
  termios modes{};
  const bool is_held = screen_descriptor >= 0 && tcgetattr(STDIN_FILENO, &modes) == 0;
  if (is_held) restore_terminal();
  handle(number, SIG_DFL);
  raise(number);
  // Only a stop returns.
  handle(number, pass_on);
  if (is_held) {
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    bracket_pastes(true);
    was_resumed = true;
  }
  errno = cause;
}

void handle_if_default(int number, void (*handler)(int)) {
  struct sigaction current {};
  if (sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_DFL) handle(number, handler);
}

FILE* open_screen() {
  // A descriptor that the shell gave works also where the terminal belongs to another user.
  const int given = isatty(STDERR_FILENO) ? STDERR_FILENO : STDIN_FILENO;
  const int descriptor = (fcntl(given, F_GETFL) & O_ACCMODE) == O_RDONLY
                             ? open("/proc/self/fd/0", O_WRONLY | O_NOCTTY | O_CLOEXEC)
                             : fcntl(given, F_DUPFD_CLOEXEC, 3);
  FILE* screen = descriptor < 0 ? nullptr : fdopen(descriptor, "w");
  if (!screen) refuse_file("standard input", "cannot write to its terminal: ", std::strerror(errno));
  return screen;
}

/// False after a signal. A Ctrl-C that comes just before the wait, or to another thread, does not interrupt it.
bool wait_for_key() {
  constexpr int milliseconds = 100;
  pollfd watched{STDIN_FILENO, POLLIN, 0};
  int ready = 0;
  while (ready == 0 && !Interrupts::has_come()) ready = poll(&watched, 1, milliseconds);
  return ready > 0;
}

}  // namespace

Terminal::Terminal() : screen_(open_screen(), std::fclose) {
  tcgetattr(STDIN_FILENO, &original_modes);
  // Lines that were finished already are read in the mode that they were typed in, where Ctrl-D is an empty read.
  while ((original_modes.c_lflag & ICANON) != 0 && becomes_readable(STDIN_FILENO, {})) {
    const std::size_t before = bytes_.size();
    if (!read_available()) {
      bytes_.push_back('\x04');
      break;
    }
    // The kernel keeps 4,095 bytes of a line in that mode, and drops the rest.
    if (bytes_.size() - before >= 4096)
      refuse_file("standard input", "the terminal cut a line that came before the prompt; paste it after the prompt");
  }
  const char* kind = std::getenv("TERM");
  can_bracket = !kind || std::string_view(kind) != "dumb";
  screen_descriptor = fileno(screen());
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGABRT, SIGTSTP})
    handle_if_default(number, pass_on);
  handle_if_default(SIGWINCH, [](int) {});  // so that next() returns
  bracket_pastes(true);
}

Terminal::~Terminal() {
  std::fflush(screen());
  restore_terminal();
  screen_descriptor = -1;
}

bool Terminal::read_available() {
  std::array<char, 4096> block;
  const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
  if (count > 0) bytes_.insert(bytes_.end(), block.begin(), block.begin() + count);
  return count > 0 || (count < 0 && (errno == EINTR || errno == EAGAIN));
}

int Terminal::next() {
  std::mbstate_t state{};
  for (bool is_first = true;; is_first = false) {
    while (bytes_.empty()) {
      if (!is_first && !becomes_readable(STDIN_FILENO, 20 * burst_gap)) return invalid;
      if (is_first && !wait_for_key()) return signalled;
      if (!read_available()) return end;
    }
    wchar_t character = 0;
    const std::size_t length = std::mbrtowc(&character, &bytes_.front(), 1, &state);
    const bool is_wrong = length == static_cast<std::size_t>(-1);
    if (is_wrong && !is_first) return invalid;  // this byte may begin the next character
    bytes_.pop_front();
    was_typed_ahead_ = typed_ahead_ > 0;
    typed_ahead_ -= was_typed_ahead_;
    if (length != static_cast<std::size_t>(-2)) return is_wrong ? invalid : character;
  }
}

std::optional<unsigned char> Terminal::peek() {
  if (bytes_.empty() && becomes_readable(STDIN_FILENO, burst_gap)) read_available();
  if (bytes_.empty()) return std::nullopt;
  return static_cast<unsigned char>(bytes_.front());
}

void Terminal::mark_typed_ahead() {
  if (becomes_readable(STDIN_FILENO, {})) read_available();
  typed_ahead_ = bytes_.size();
}

bool Terminal::has_resumed() { return was_resumed.exchange(false); }

}  // namespace tegula::llm
