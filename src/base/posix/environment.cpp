#include "base/environment.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

namespace warploom {

std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> home_folder() {
  if (const auto home = variable({home_variable})) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> storage{};
  getpwuid_r(getuid(), &entry, storage.data(), storage.size(), &found);
  if (found == nullptr) return std::nullopt;
  return found->pw_dir;
}

std::vector<std::string> program_arguments(int argc, char** argv) { return {argv, argv + argc}; }

void prepare_standard_streams() {
  // A closed pipe and a limit on a file's size become errors, which name their cause.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  // A file would get the number of a closed stream, and then the messages that are meant for that.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

bool is_terminal(int descriptor) { return isatty(descriptor) != 0; }

int terminal_width(int descriptor) {
  winsize size{};
  ioctl(descriptor, TIOCGWINSZ, &size);
  return size.ws_col;
}

}  // namespace warploom
