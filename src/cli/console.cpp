#include "cli/console.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <string>
#include <system_error>

#include "base/environment.h"

namespace warploom::cli {
namespace {

constexpr const char* erase_line = "\r\x1b[K";

std::string amount(double value, std::string_view unit) {
  if (unit == "bytes") return fmt::format("{:.0f} MB", value / 1e6);
  if (unit != "seconds") return fmt::format("{:.0f} {}", value, unit);
  const auto seconds = static_cast<long>(value);
  return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
}

}  // namespace

Console::Console(bool quiet) : quiet_(quiet), terminal_(is_terminal(STDERR_FILENO)) {}

void Console::result(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  clear_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

void Console::note(std::string_view message) {
  if (!quiet_) this->message("", message);
}

void Console::warn(std::string_view message) {
  if (!quiet_) this->message("warning: ", message);
}

void Console::error(std::string_view message) { this->message("error: ", message); }

Reporter Console::reporter() {
  if (quiet_) return {};
  Reporter reporter{.on_warning = [this](std::string_view text) { warn(text); }};
  if (terminal_) reporter.on_progress = [this](const Progress& update) { show_progress(update); };
  return reporter;
}

void Console::message(std::string_view prefix, std::string_view text) {
  const std::scoped_lock lock(mutex_);
  clear_progress();
  std::fputs(fmt::format("warploom: {}{}\n", prefix, text).c_str(), stderr);
}

void Console::show_progress(const Progress& progress) {
  std::string line = fmt::format("{} {}", progress.task, amount(progress.done, progress.unit));
  if (progress.total > 0) {
    line += fmt::format(" of {} ({:.0f}%)", amount(progress.total, progress.unit),
                        100 * std::min(1.0, progress.done / progress.total));
  }
  if (progress.unit == "bytes") {
    const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
    const std::scoped_lock lock(mutex_);
    if (const std::optional<double> rate = rate_.add(progress.task, progress.done, now.count())) {
      line += fmt::format(", {:.1f} MB/s, {} left", *rate / 1e6,
                          amount(std::max(progress.total - progress.done, 0.0) / *rate, "seconds"));
    }
  }
  // Other lines name a file, and leave no room for a bar.
  if (progress.total > 0 && progress.unit == "steps") {
    constexpr std::size_t width = 24;
    const double share = std::clamp(progress.done / progress.total, 0.0, 1.0);
    const auto filled = static_cast<std::size_t>(share * width);
    line += " [" + std::string(filled, '#') + std::string(width - filled, '.') + "]";
  }
  status(line);
}

void Console::status(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  // A line that wraps could not be erased. Its end has the figures.
  const std::size_t width = terminal_width(STDERR_FILENO);
  if (width > 1 && line.size() >= width) line.remove_prefix(line.size() + 1 - width);
  std::fputs(fmt::format("{}{}", erase_line, line).c_str(), stderr);
  progress_shown_ = true;
}

void Console::aside(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  clear_progress();
  std::fputs(fmt::format("\x1b[2m{}\x1b[22m", text).c_str(), stderr);
}

void Console::clear_progress() noexcept {
  if (progress_shown_) std::fputs(erase_line, stderr);
  progress_shown_ = false;
}

}  // namespace warploom::cli
