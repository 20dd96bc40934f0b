#include "base/process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

namespace warploom {
namespace {

/// Returns an errno code, or zero.
int spawn(pid_t& id, std::vector<std::string> words, const std::array<const File*, 4>& streams) {
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  int code = posix_spawn_file_actions_init(&actions);
  if (code != 0) return code;
  for (int i = 0; i < 4 && code == 0; ++i) {
    code = posix_spawn_file_actions_adddup2(&actions, streams[i]->descriptor(), i);
  }

  // Ctrl-C reaches a whole process group.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  if (code == 0) {
    code = posix_spawnp(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return code;
}

Pipe pipe_of(int result, const std::array<int, 2>& ends) {
  if (result != 0) fail_on_file("create", "a pipe", errno);
  return {File::adopt(ends[0], "a pipe"), File::adopt(ends[1], "a pipe")};
}

}  // namespace

Process::~Process() {
  if (id_ != 0) kill(static_cast<pid_t>(id_), SIGKILL);
  succeeds();
}

bool Process::start(std::vector<std::string> words, const std::array<const File*, 4>& streams) {
  const std::string program = words[0];
  pid_t id = 0;
  const int code = spawn(id, std::move(words), streams);
  if (code != 0 && code != ENOENT) fail_on_file("run", program, code);
  if (code == 0) id_ = id;
  return code == 0;
}

bool Process::succeeds() {
  while (id_ != 0 && waitpid(static_cast<pid_t>(id_), &status_, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
  return status_ == 0;
}

Pipe Pipe::create() {
  std::array<int, 2> ends{};
  return pipe_of(pipe2(ends.data(), O_CLOEXEC), ends);
}

// Only a socket can be written without a signal.
Pipe Pipe::create_for_sending() {
  std::array<int, 2> ends{};
  return pipe_of(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), ends);
}

bool send_all(const File& writer, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(writer.descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

}  // namespace warploom
