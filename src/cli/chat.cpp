#include "cli/chat.h"

#include <cstdlib>
#include <utility>

#include "base/environment.h"
#include "base/fail.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "base/parse.h"
#include "cli/piped_text.h"

namespace warploom::cli {
namespace {

constexpr std::string_view help = R"(these commands are not sent to the model:
  /image FILE  adds a picture to the next message; you may drop the file here
  /clear       starts afresh
  /bye         leaves, as Ctrl-D does
Ctrl-C stops a reply. The up arrow and Ctrl-R find what you typed before.)";

/// A terminal writes a file that is dropped on it as a shell would want it.
std::string path_of(std::string_view typed) {
  if (path_exists(std::string(typed))) return std::string(typed);
  if (typed.size() >= 2 && (typed[0] == '\'' || typed[0] == '"') && typed.back() == typed[0])
    return std::string(typed.substr(1, typed.size() - 2));
  std::string path;
  if (const auto home = variable({home_variable}); home && typed.starts_with("~/")) {
    path = *home;
    typed.remove_prefix(1);
  }
  if (std::filesystem::path::preferred_separator == '\\') return path.append(typed);
  for (std::size_t i = 0; i < typed.size(); ++i)
    path += typed[typed[i] == '\\' && i + 1 < typed.size() ? ++i : i];
  return path;
}

/// False if the line is no command.
bool obey(std::string_view line, Speaker& speaker, Console& console) {
  std::string_view rest = line;
  if (take_until(rest, ' ') == "/image") {
    if (trim(rest).empty()) reject("/image needs the name of a file");
    speaker.attach(read_image(path_of(trim(rest))));
    console.note("the next message has that picture");
    return true;
  }
  if (line == "/clear") speaker.forget();
  if (line == "/help") console.note(help);
  return line == "/clear" || line == "/help";
}

/// Such as /exit, which other programs have.
bool is_like_command(std::string_view line) {
  return line.starts_with('/') &&
         line.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == line.npos;
}

}  // namespace

void chat(Speaker& speaker, std::optional<LineEditor>& editor, Console& console) {
  const bool terminal = editor.has_value();
  if (terminal) console.note("/help lists the commands, and /bye leaves");
  bool interrupted = false;
  while (const std::optional<std::string> line = terminal ? editor->read() : read_piped_line()) {
    if (trim(*line) == "/bye") return;
    try {
      if (line->empty() || obey(trim(*line), speaker, console)) continue;
      if (terminal && is_like_command(trim(*line)))
        reject("there is no command {}; /help lists them, and /bye leaves", trim(*line));
      const Interrupt interrupt;
      speaker.answer(*line);
      if (terminal && console.shows_status()) console.aside(speaker.speed() + "\n");
      // A long piped input would otherwise leave no moment at which Ctrl-C ends the program.
      const bool again = std::exchange(interrupted, Interrupt::pressed()) && interrupted;
      if (again && !terminal) fail(ErrorKind::io, "interrupted in two replies in a row");
    } catch (const Error& error) {
      if (!terminal || error.kind() == ErrorKind::device || error.kind() == ErrorKind::internal)
        throw;
      console.error(error.what());
    }
  }
}

}  // namespace warploom::cli
