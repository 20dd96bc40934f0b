#pragma once

#include <mutex>
#include <string_view>

#include "cli/transfer_rate.h"
#include "warploom/reporter.h"

namespace warploom::cli {

/// Results go to standard output, and everything else to standard error. Thread-safe.
class Console {
 public:
  /// A quiet console shows only results and errors.
  explicit Console(bool quiet);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { clear_progress(); }

  /// Throws std::system_error if the text cannot be written. That is no Error, as it ends a command
  /// that would go on to its next file after one of those.
  void result(std::string_view text);
  void note(std::string_view message);
  void warn(std::string_view message);
  void error(std::string_view message);

  /// A line that the next output replaces. It is for a terminal alone.
  bool shows_status() const { return terminal_ && !quiet_; }
  void status(std::string_view line);

  /// Text that is no result, such as a model's reasoning, shown dimly. It is for a terminal alone.
  void aside(std::string_view text);

  /// Shows warnings and, on a terminal, progress. It must not outlive the console.
  Reporter reporter();

 private:
  void message(std::string_view prefix, std::string_view text);
  void show_progress(const Progress& progress);
  void clear_progress() noexcept;

  std::mutex mutex_;
  TransferRate rate_;
  bool quiet_;
  bool terminal_;
  bool progress_shown_ = false;
};

}  // namespace warploom::cli
