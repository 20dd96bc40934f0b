#include "cli/line_editor.h"

#include <histedit.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <clocale>
#include <cwctype>
#include <filesystem>
#include <string_view>

#include "base/environment.h"
#include "cli/posix/terminal_mode.h"
#include "cli/prompt_text.h"

namespace warploom::cli {
namespace {

constexpr int remembered_turns = 1000;

bool is_line_break(wchar_t key) { return key == L'\n' || key == L'\r'; }

/// The next key, if it comes sooner than anyone could type it.
std::optional<wchar_t> pasted_key(EditLine* editor) {
  constexpr int milliseconds = 15;
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  wchar_t key = 0;
  if (poll(&input, 1, milliseconds) != 1 || el_wgetc(editor, &key) != 1) return std::nullopt;
  return key;
}

/// Reads up to the mark that ends a paste.
unsigned char on_paste(EditLine* editor, wint_t /*key*/) {
  constexpr std::wstring_view end = L"\x1b[201~";
  std::wstring text;
  wchar_t partner = 0;  // The other half of a CR LF.
  for (wchar_t key = 0; !text.ends_with(end) && el_wgetc(editor, &key) == 1;) {
    const bool is_second_half = key == partner;
    partner = !is_line_break(key) || is_second_half ? 0 : L'\r' + L'\n' - key;
    if (!is_second_half) text += is_line_break(key) ? L'\n' : key;
  }
  if (text.ends_with(end)) text.resize(text.size() - end.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

/// Not every terminal marks a paste, so a line break that more text follows at once is one too.
unsigned char on_enter(EditLine* editor, wint_t key) {
  const LineInfoW* line = el_wline(editor);
  std::wstring breaks = L"\n";
  std::optional<wchar_t> next;
  const std::wstring_view typed(line->buffer, line->lastchar);
  if (typed != L"/clear" && typed != L"/help" && typed != L"/bye" &&
      !typed.starts_with(L"/image ")) {
    while ((next = pasted_key(editor)) && is_line_break(*next)) {
      if (static_cast<wint_t>(*next) == key) breaks += L'\n';
    }
  }
  const bool goes_on = next && (*next == L'\t' || std::iswcntrl(*next) == 0);
  if (goes_on) {
    el_winsertstr(editor, breaks.c_str());
  } else {
    el_wpush(editor, L"\x18\r");  // Bound to the library's own way of ending a line.
  }
  if (next) el_wpush(editor, std::array{*next, L'\0'}.data());
  return goes_on ? CC_REFRESH : CC_NORM;
}

/// Empty if there is no place for it.
std::string history_file() {
  const auto state = variable({"XDG_STATE_HOME"}), home = variable({home_variable});
  if (!state && !home) return {};
  const auto folder = std::filesystem::path(state ? *state : *home + "/.local/state") / "warploom";
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
  return error ? "" : folder / "history";
}

char* prompt(EditLine* /*editor*/) {
  static std::string text = "> ";
  return text.data();
}

}  // namespace

class LineEditor::Terminal {
 public:
  explicit Terminal(bool keeps_history);
  std::optional<std::string> read();

 private:
  std::string history_file_;
  std::optional<TerminalMode> mode_;
  std::unique_ptr<History, void (*)(History*)> history_;
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_;
};

LineEditor::LineEditor(bool keeps_history) : terminal_(std::make_unique<Terminal>(keeps_history)) {}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() { return terminal_->read(); }

LineEditor::Terminal::Terminal(bool keeps_history)
    : history_file_(keeps_history ? history_file() : ""),
      history_(history_init(), history_end),
      editor_(nullptr, el_end) {
  // Models read UTF-8, and in the plain C locale the library would drop all but ASCII.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  mode_.emplace();
  editor_.reset(el_init("warploom", stdin, mode_->output(), stderr));
  if (!history_ || !editor_) throw std::bad_alloc();
  HistEvent event{};
  history(history_.get(), &event, H_SETSIZE, remembered_turns);
  if (!history_file_.empty()) history(history_.get(), &event, H_LOAD, history_file_.c_str());
  EditLine* editor = editor_.get();
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_PROMPT, prompt);
  el_set(editor, EL_EDITOR, "emacs");
  el_wset(editor, EL_ADDFN, L"paste", L"Insert pasted text", on_paste);
  el_wset(editor, EL_ADDFN, L"enter", L"End the turn, unless in a paste", on_enter);
  const auto bind = [&](const char* keys, const char* command) {
    el_set(editor, EL_BIND, keys, command, nullptr);
  };
  bind("\\e[200~", "paste");
  bind("^J", "enter");
  bind("^M", "enter");
  bind("^X^M", "ed-newline");
  bind("^I", "ed-insert");
  bind("^R", "em-inc-search-prev");
  bind("^W", "ed-delete-prev-word");
  bind("\\e[1~", "ed-move-to-beg");
  bind("\\e[4~", "ed-move-to-end");
  bind("\\e[3~", "ed-delete-next-char");
  bind("\\e[1;5D", "ed-prev-word");
  bind("\\e[1;5C", "em-next-word");
  mode_->apply();
}

std::optional<std::string> LineEditor::Terminal::read() {
  el_resize(editor_.get());
  int size = 0;
  const char* line = el_gets(editor_.get(), &size);
  mode_->apply();
  if (line == nullptr) {
    std::fputc('\n', mode_->output());
    return std::nullopt;
  }
  std::string text = clean_prompt(line);
  while (text.ends_with('\n')) text.pop_back();
  HistEvent event{};
  if (!text.empty()) history(history_.get(), &event, H_ENTER, text.c_str());
  if (!history_file_.empty()) history(history_.get(), &event, H_SAVE, history_file_.c_str());
  return text;
}

}  // namespace warploom::cli
