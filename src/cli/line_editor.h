#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/terminal_mode.h"

struct editline;
struct history;

namespace warploom::cli {

/// Reads the turns of a chat from the terminal on standard input, with editing and a history.
class LineEditor {
 public:
  /// The history is also kept in a file of the user's, if that is wanted and can be.
  explicit LineEditor(bool keeps_history);

  /// A paste stays in one turn, with its line breaks. Nothing after Ctrl-D.
  std::optional<std::string> read();

 private:
  std::string history_file_;
  std::optional<TerminalMode> mode_;
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace warploom::cli
