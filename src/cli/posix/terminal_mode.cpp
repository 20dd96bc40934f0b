#include "cli/posix/terminal_mode.h"

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

namespace warploom::cli {
namespace {

constexpr std::string_view mark_pastes = "\x1b[?2004h", do_not_mark_pastes = "\x1b[?2004l";

// A signal handler can reach nothing but a global.
termios original{};
int output_file = -1;

void set_mode(const termios& mode, std::string_view pastes) {
  tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  [[maybe_unused]] const ssize_t written = write(output_file, pastes.data(), pastes.size());
}

/// Lets the signal take its usual course, with the terminal as it was found.
void on_signal(int signal) {
  const int saved_errno = errno;
  termios ours{};
  tcgetattr(STDIN_FILENO, &ours);
  set_mode(original, do_not_mark_pastes);
  struct sigaction usual{}, self{};
  sigaction(signal, &usual, &self);
  raise(signal);
  // Only Ctrl-Z comes back here, when the program goes on.
  sigaction(signal, &self, nullptr);
  set_mode(ours, mark_pastes);
  errno = saved_errno;
}

std::FILE* open_output() {
  if (isatty(STDERR_FILENO) != 0) return stderr;
  std::FILE* file = (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_RDWR
                        ? fdopen(dup(STDIN_FILENO), "w")
                        : std::fopen("/dev/tty", "w");
  return file != nullptr ? file : stderr;
}

}  // namespace

TerminalMode::TerminalMode() : output_(open_output()) {
  output_file = fileno(output_);
  tcgetattr(STDIN_FILENO, &original);
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_NODEFER | SA_RESTART;
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP}) {
    sigaction(signal, nullptr, &previous_[signal]);
    if (previous_[signal].sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
  apply();
}

TerminalMode::~TerminalMode() {
  set_mode(original, do_not_mark_pastes);
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
  if (output_ != stderr) std::fclose(output_);
}

void TerminalMode::apply() const {
  termios mode = original;
  mode.c_lflag &= ~(ICANON | ECHO);
  mode.c_iflag |= ICRNL | INLCR;  // As libedit has them; CR LF then stays a pair.
  mode.c_cc[VMIN] = 1;
  mode.c_cc[VTIME] = 0;
  set_mode(mode, mark_pastes);
}

}  // namespace warploom::cli
