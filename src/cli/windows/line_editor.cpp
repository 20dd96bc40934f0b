// The console edits the line, and remembers earlier ones for as long as it is open.

#include "cli/line_editor.h"

#include <array>
#include <cstdio>
#include <span>

#include "base/windows/system.h"
#include "cli/prompt_text.h"

namespace warploom::cli {
namespace {

/// Keys that wait already when a line ends were pasted with it.
bool is_in_paste(HANDLE console) {
  std::array<INPUT_RECORD, 16> events{};
  DWORD count = 0;
  PeekConsoleInputW(console, events.data(), events.size(), &count);
  for (const INPUT_RECORD& event : std::span(events).first(count)) {
    if (event.EventType == KEY_EVENT && event.Event.KeyEvent.bKeyDown) return true;
  }
  return false;
}

}  // namespace

class LineEditor::Terminal {};

LineEditor::LineEditor(bool /*keeps_history*/) {}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() {
  constexpr wchar_t control_d = 4, control_z = 26;
  const HANDLE console = windows::handle_of(0);
  std::fputs("> ", stderr);
  std::wstring typed;
  do {
    std::array<wchar_t, 8192> keys{};
    DWORD count = 0;
    if (!ReadConsoleW(console, keys.data(), keys.size(), &count, nullptr) || count == 0)
      return std::nullopt;
    typed.append(keys.data(), count);
    if (typed[0] == control_d || typed[0] == control_z) return std::nullopt;
  } while (!typed.ends_with(L'\n') || is_in_paste(console));
  std::string text = clean_prompt(windows::narrow(typed));
  while (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace warploom::cli
