#include "cli/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <sstream>
#include <thread>

namespace warploom::test {

namespace fs = std::filesystem;

fs::path program_path() { return fs::read_symlink("/proc/self/exe").replace_filename("warploom"); }

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

ProgramTest::ProgramTest() {
  environment.set("XDG_STATE_HOME", (folder / "state").c_str());
  const char* launcher = std::getenv("WARPLOOM_TEST_LAUNCHER");
  std::istringstream words(launcher != nullptr ? launcher : "");
  for (std::string word; words >> word;) command.push_back(word);
  command.push_back(program_path());
}

pid_t ProgramTest::start(const Arguments& arguments, const fs::path& output) const {
  Arguments words = command;
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  const fs::path in = folder / "stdin", usual = folder / "stdout", err = folder / "stderr";
  constexpr int flags = O_WRONLY | O_CREAT | O_TRUNC;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, in.c_str(), O_RDONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, usual.c_str(), flags, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), flags, 0600);
  if (!output.empty()) {
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY, 0);
  }
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_on_file("run", argv[0], error);
  return child;
}

Outcome ProgramTest::finish(pid_t child) const {
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_text_file(folder / "stdout"),
          read_text_file(folder / "stderr")};
}

std::string ProgramTest::succeed(const Arguments& arguments) const {
  const Outcome outcome = warploom(arguments);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.out;
}

std::string ProgramTest::refuse(const Arguments& arguments, int status) const {
  const Outcome outcome = warploom(arguments);
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  return outcome.err;
}

std::string ProgramTest::input(const std::string& name, const Array& array) const {
  write_npy(folder / (name + ".npy"), array);
  return name + "=" + (folder / (name + ".npy")).string();
}

}  // namespace warploom::test
