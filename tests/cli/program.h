#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "support/support.h"
#include "warploom/npy.h"

namespace warploom::test {

using Arguments = std::vector<std::string>;

struct Outcome {
  int status = 0;
  std::string out, err;
};

/// Runs the program as a user would.
class ProgramTest : public testing::Test {
 protected:
  /// The program lies beside the test programs.
  Outcome warploom(Arguments arguments, const std::filesystem::path& output = {}) const {
    arguments.insert(arguments.begin(),
                     std::filesystem::read_symlink("/proc/self/exe").replace_filename("warploom"));
    std::vector<char*> argv;
    for (std::string& argument : arguments) argv.push_back(argument.data());
    argv.push_back(nullptr);

    const std::filesystem::path out = output.empty() ? folder / "stdout" : output;
    const std::filesystem::path err = folder / "stderr";
    constexpr int flags = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), flags, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), flags, 0600);
    const std::filesystem::path in = folder / "stdin";
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, in.c_str(), O_RDONLY | O_CREAT, 0600);
    pid_t child = 0;
    const int error = posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) fail_on_file("run", argv[0], error);
    int status = 0;
    waitpid(child, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output.empty() ? read_text_file(out) : "",
            read_text_file(err)};
  }

  std::string succeed(const Arguments& arguments) const {
    const Outcome outcome = warploom(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  /// The message of a command that must fail with `status`, and print no result.
  std::string refuse(const Arguments& arguments, int status = 1) const {
    const Outcome outcome = warploom(arguments);
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_EQ(outcome.out, "");
    return outcome.err;
  }

  /// Saves an array, and returns the value for --input.
  std::string input(const std::string& name, const Array& array) const {
    write_npy(folder / (name + ".npy"), array);
    return name + "=" + (folder / (name + ".npy")).string();
  }

  const TemporaryFolder folder;
  const std::string out = folder / "测试 é" / "out";
};

}  // namespace warploom::test
