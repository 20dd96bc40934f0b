#pragma once

#include <sys/types.h>

#include "base/files.h"
#include "support/environment.h"
#include "support/support.h"
#include "warploom/npy.h"

namespace warploom::test {

using Arguments = std::vector<std::string>;

struct Outcome {
  int status = 0;  ///< -1 after a signal.
  std::string out, err;
};

/// The program lies beside the test programs.
std::filesystem::path program_path();

/// Polls, and gives up after two minutes.
bool eventually(const std::function<bool()>& condition);

/// Runs the program as a user would. Its streams are the files stdin, stdout and stderr of
/// `folder`.
class ProgramTest : public testing::Test {
 protected:
  ProgramTest();

  pid_t start(const Arguments& arguments, const std::filesystem::path& output = {}) const;
  Outcome finish(pid_t child) const;

  Outcome warploom(const Arguments& arguments, const std::filesystem::path& output = {}) const {
    return finish(start(arguments, output));
  }

  std::string succeed(const Arguments& arguments) const;

  /// The message of a command that must fail with `status`, and print no result.
  std::string refuse(const Arguments& arguments, int status = 1) const;

  /// Saves an array, and returns the value for --input.
  std::string input(const std::string& name, const Array& array) const;

  const TemporaryFolder folder;
  const std::string out = folder / "测试 é" / "out";
  Environment environment;

  /// The words before the arguments: those of $WARPLOOM_TEST_LAUNCHER, and then the program.
  Arguments command;
};

}  // namespace warploom::test
