#pragma once

#include <memory>
#include <optional>
#include <string>

namespace warploom::cli {

/// Reads the turns of a chat from the terminal on standard input, with editing and a history.
class LineEditor {
 public:
  /// The history is also kept in a file of the user's, if that is wanted and can be.
  explicit LineEditor(bool keeps_history);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// A paste stays in one turn, with its line breaks. Nothing after Ctrl-D.
  std::optional<std::string> read();

 private:
  class Terminal;
  std::unique_ptr<Terminal> terminal_;
};

}  // namespace warploom::cli
