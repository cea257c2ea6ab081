#include "cli/line_editor.hpp"

#include <histedit.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <utility>

#include "cli/console.hpp"
#include "cli/terminal.hpp"
#include "text/tokenizer.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

constexpr int history_size = 1000;
constexpr wchar_t escape_key = 0x1B, control_d_key = 4;
constexpr std::wstring_view paste_end = L"\x1b[201~";

struct Binding {
  const wchar_t *keys, *command;
};

/// After an escape. Terminals differ in which of these they send, whatever TERM says.
constexpr std::array<Binding, 23> sequences{{
    {L"[A", L"tegula-older"},    {L"OA", L"tegula-older"},    {L"[B", L"tegula-newer"},
    {L"OB", L"tegula-newer"},    {L"[C", L"ed-next-char"},    {L"OC", L"ed-next-char"},
    {L"[D", L"ed-prev-char"},    {L"OD", L"ed-prev-char"},    {L"[H", L"ed-move-to-beg"},
    {L"OH", L"ed-move-to-beg"},  {L"[1~", L"ed-move-to-beg"}, {L"[7~", L"ed-move-to-beg"},
    {L"[F", L"ed-move-to-end"},  {L"OF", L"ed-move-to-end"},  {L"[4~", L"ed-move-to-end"},
    {L"[8~", L"ed-move-to-end"}, {L"[1;5C", L"em-next-word"}, {L"[1;3C", L"em-next-word"},
    {L"[1;5D", L"ed-prev-word"}, {L"[1;3D", L"ed-prev-word"}, {L"[3~", L"ed-delete-next-char"},
    {L"[200~", L"tegula-paste"}, {L"\r", L"tegula-new-line"},
}};

constexpr std::array<Binding, 6> control_keys{{{L"^M", L"tegula-enter"},
                                               {L"^J", L"tegula-enter"},
                                               {L"^I", L"ed-insert"},
                                               {L"^P", L"tegula-older"},
                                               {L"^N", L"tegula-newer"},
                                               {L"^W", L"ed-delete-prev-word"}}};

}  // namespace

struct LineEditor::State {
  explicit State(Ending how) : ending(how) {
    // The model reads UTF-8, and under the C locale libedit would take only ASCII.
    if (!std::setlocale(LC_CTYPE, "C.UTF-8")) throw Error("editing a line needs the locale C.UTF-8");
    editor.reset(el_init("tegula-llm", stdin, terminal.screen(), terminal.screen()));
    if (!editor || !history) throw std::bad_alloc();
    EditLine* const line = editor.get();
    // -x is the mode between messages, and -d that for editing. CR must arrive as it is, to tell CRLF from two lines.
    el_set(line, EL_SETTY, "-x", "-icanon", "-echo", "-icrnl", nullptr);
    el_set(line, EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);
    el_set(line, EL_CLIENTDATA, this);
    el_set(line, EL_EDITOR, "emacs");
    el_wset(
        line, EL_PROMPT, +[](EditLine* from) { return of(from).ending == Ending::enter ? L"> " : L""; });
    el_wset(
        line, EL_GETCFN, +[](EditLine* from, wchar_t* key) { return of(from).read_key(*key); });
    HistEventW event{};
    history_w(history.get(), &event, H_SETSIZE, history_size);
    history_w(history.get(), &event, H_SETUNIQUE, 1);

    el_wset(
        line, EL_ADDFN, L"tegula-enter", L"", +[](EditLine* from, wint_t key) { return of(from).enter(key); });
    el_wset(
        line, EL_ADDFN, L"tegula-paste", L"", +[](EditLine* from, wint_t) { return of(from).paste(); });
    el_wset(
        line, EL_ADDFN, L"tegula-new-line", L"", +[](EditLine* from, wint_t) { return of(from).insert(L"\n"); });
    el_wset(
        line, EL_ADDFN, L"tegula-older", L"", +[](EditLine* from, wint_t) { return of(from).recall(1); });
    el_wset(
        line, EL_ADDFN, L"tegula-newer", L"", +[](EditLine* from, wint_t) { return of(from).recall(-1); });
    for (const auto& [keys, command] : control_keys) el_wset(line, EL_BIND, keys, command, nullptr);
    for (const auto& [keys, command] : sequences)
      el_wset(line, EL_BIND, (escape_key + std::wstring(keys)).c_str(), command, nullptr);
  }

  static State& of(EditLine* line) {
    void* state = nullptr;
    el_get(line, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  /// Negative at the end of the input, and for Ctrl-C.
  int next_character() {
    while (true) {
      const int character = terminal.next();
      if (character >= 0 || character == Terminal::end) return character;
      if (character == Terminal::invalid) {
        refusal = "the message is not UTF-8, which the terminal must be set to";
      } else if (Interrupts::has_come()) {
        return character;
      } else {
        el_resize(editor.get());
        if (Terminal::has_resumed()) el_set(editor.get(), EL_REFRESH);
      }
    }
  }

  /// The rest of a control sequence, or nothing if the escape begins none.
  std::wstring read_sequence() {
    std::wstring keys;
    if (const int first = terminal.peek().value_or(0); first != '[' && first != 'O') return keys;
    do keys += static_cast<wchar_t>(next_character());
    while (keys.size() == 1 || (keys.back() >= L' ' && keys.back() < L'@') || keys == L"[[");
    return keys;
  }

  /// libedit would insert the tail of a sequence that it does not know, so those are dropped here.
  int read_key(wchar_t& key) {
    if (is_entered) return 0;
    while (pending.empty()) {
      const int character = next_character();
      if (character < 0 || (character == control_d_key && ending == Ending::control_d)) {
        has_ended = character != Terminal::signalled;
        return 0;
      }
      const std::wstring rest = character == escape_key ? read_sequence() : L"";
      if (character == escape_key && rest.empty() && !terminal.peek()) continue;  // alone, it would eat the next key
      if (rest.empty() || std::ranges::any_of(sequences, [&](const Binding& known) { return rest == known.keys; }))
        pending = static_cast<wchar_t>(character) + rest;
    }
    key = pending.front();
    pending.erase(0, 1);
    return 1;
  }

  std::wstring text_with_cursor_at_end() const {
    const LineInfoW& line = *el_wline(editor.get());
    el_cursor(editor.get(), static_cast<int>(line.lastchar - line.cursor));
    return {line.buffer, line.lastchar};
  }

  unsigned char insert(const std::wstring& text) {
    if (!text.empty() && el_winsertstr(editor.get(), text.c_str()) != 0) refusal = "there is no memory for the message";
    return CC_REFRESH;
  }

  /// libedit's own commands for this keep only 1,024 characters of the unsent message.
  unsigned char recall(int step) {
    HistEventW entry{};
    if (recalled + step < 0) return CC_ERROR;
    for (int i = 0; i < recalled + step; ++i) {
      if (history_w(history.get(), &entry, i == 0 ? H_FIRST : H_NEXT) != 0) return CC_ERROR;
    }
    const std::wstring shown = text_with_cursor_at_end();
    if (recalled == 0) unsent = shown;
    el_deletestr(editor.get(), static_cast<int>(shown.size()));
    recalled += step;
    return insert(recalled == 0 ? unsent : entry.str);
  }

  /// Where the terminal does not bracket a paste, its lines still come faster than anyone types.
  unsigned char enter(wint_t key) {
    const bool was_typed_ahead = terminal.was_typed_ahead();
    if (key == L'\r' && terminal.peek() == '\n') terminal.next();
    if (ending == Ending::control_d) return insert(L"\n");
    const LineInfoW& line = *el_wline(editor.get());
    if (line.lastchar > line.buffer && line.lastchar[-1] == L'\\') {
      text_with_cursor_at_end();
      el_deletestr(editor.get(), 1);
      return insert(L"\n");
    }
    const int following = was_typed_ahead ? 0 : terminal.peek().value_or(0);
    if (following >= ' ' || following == '\t' || following == '\r' || following == '\n') return insert(L"\n");
    // The cursor must be drawn at the end first, or the reply would overwrite the message's later lines.
    text_with_cursor_at_end();
    is_entered = true;
    return CC_CURSOR;
  }

  unsigned char paste() {
    std::wstring text;
    for (int previous = 0, character = 0; !text.ends_with(paste_end); previous = character) {
      if (character = next_character(); character < 0) return CC_EOF;
      if (character == 0) {
        refusal = "the message has NUL bytes, so it is not text";
      } else if (character != '\n' || previous != '\r') {
        text += character == '\r' ? L'\n' : static_cast<wchar_t>(character);
      }
      if (text.size() > max_text_bytes) {
        refusal = joined("the message is over the limit of ", max_text_bytes, " bytes");
        text.erase(0, text.size() - paste_end.size());
      }
    }
    text.resize(text.size() - paste_end.size());
    return refusal.empty() ? insert(text) : static_cast<unsigned char>(CC_NEWLINE);
  }

  Ending ending;
  Terminal terminal;
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> history{history_winit(), history_wend};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor{nullptr, el_end};
  std::wstring pending;  // keys that libedit has yet to ask for
  std::string refusal;   // which must not be thrown through libedit
  int recalled = 0;      // how many messages back the one shown is
  std::wstring unsent;
  bool is_entered = false, has_ended = false;
};

LineEditor::LineEditor(Ending ending) : state_(std::make_unique<State>(ending)) {}
LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() {
  State& state = *state_;
  EditLine* const editor = state.editor.get();
  state.is_entered = state.has_ended = false;
  state.recalled = 0;
  Interrupts::forget();
  state.terminal.mark_typed_ahead();
  int count = 0;
  el_wgets(editor, &count);

  const std::wstring message = state.text_with_cursor_at_end();
  std::fputc('\n', state.terminal.screen());
  std::fflush(state.terminal.screen());
  const std::string refusal = std::exchange(state.refusal, {});
  if (!state.is_entered && Interrupts::has_come()) return "";
  if (!refusal.empty()) throw Error(refusal);
  if (!state.is_entered && !(state.has_ended && state.ending == Ending::control_d)) return std::nullopt;

  if (HistEventW event{}; !message.empty()) history_w(state.history.get(), &event, H_ENTER, message.c_str());
  std::string text;
  for (const wchar_t character : message) text += utf8_of(static_cast<char32_t>(character));
  return text;
}

}  // namespace tegula::llm
