#pragma once

#include <csignal>
#include <cstdio>
#include <map>

namespace warploom::cli {

/// While one of these lives, the terminal on standard input hands over each key as it comes, and
/// marks pasted text. Its own editing would cut a line at 4095 bytes. It is put back however the
/// program ends or is suspended. Only one may live at a time.
class TerminalMode {
 public:
  TerminalMode();
  TerminalMode(const TerminalMode&) = delete;
  TerminalMode& operator=(const TerminalMode&) = delete;
  ~TerminalMode();

  /// Again, after something else has changed the mode.
  void apply() const;

  /// The same terminal, for writing, wherever the program's own streams lead.
  std::FILE* output() const { return output_; }

 private:
  std::FILE* output_;
  std::map<int, struct sigaction> previous_;
};

}  // namespace warploom::cli
