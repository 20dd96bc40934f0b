// The commands of a chat, and what it shows on a terminal.

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/program.h"
#include "support/decoder.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class ChatCli : public ProgramTest {
 protected:
  /// Types each line when the program asks for one, and gives all that the terminal showed.
  std::string on_terminal(const std::vector<std::string>& lines, const Arguments& more = {}) {
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    EXPECT_EQ(unlockpt(terminal), 0);
    command.insert(command.begin(), {"sh", "-c", R"(exec "$@" <>"$0" 2>"$0")", ptsname(terminal)});
    Arguments arguments{"generate",     "--model",        decoder_fixture("chat"),
                        "--device=cpu", "--max-tokens=5", "--format=json"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    const pid_t child = start(arguments);
    command.erase(command.begin(), command.begin() + 4);
    std::string screen;
    std::size_t typed = 0, seen = 0;
    EXPECT_TRUE(eventually([&] {
      std::array<char, 4096> bytes{};
      screen.append(bytes.data(), std::max<ssize_t>(read(terminal, bytes.data(), bytes.size()), 0));
      if (typed < lines.size() && screen.size() > seen && screen.ends_with("> ")) {
        const std::string keys = lines[typed++] + "\r";
        EXPECT_EQ(write(terminal, keys.data(), keys.size()), std::ssize(keys));
        seen = screen.size();
      }
      return typed == lines.size() && screen.ends_with("\x1b[?2004l");
    }));
    close(terminal);
    outcome = finish(child);
    return screen;
  }

  Outcome outcome;
};

TEST_F(ChatCli, ATerminalHasHelpSpeedAndAHistoryThatLasts) {
  const std::string screen =
      on_terminal({"/help ", "/exit", "/image nowhere.png", "Größe 1", "/bye"});
  EXPECT_THAT(screen, HasSubstr("no command /exit"));
  EXPECT_THAT(screen, HasSubstr("/image FILE"));
  EXPECT_THAT(screen, ContainsRegex("error: .*nowhere.png"));
  EXPECT_THAT(screen, ContainsRegex("5 tokens, [0-9.]+ a second"));
  EXPECT_EQ(outcome.status, 0);
  const nlohmann::json first = nlohmann::json::parse(outcome.out);

  on_terminal({"\x1b[A\x1b[A", "/bye"});
  EXPECT_EQ(nlohmann::json::parse(outcome.out)["prompt_tokens"], first["prompt_tokens"]);
  const fs::path history = folder / "state/warploom/history";
  EXPECT_EQ(fs::status(history).permissions() & (fs::perms::group_all | fs::perms::others_all),
            fs::perms::none);
  on_terminal({"Secret", "/bye"}, {"--no-history"});
  EXPECT_THAT(read_text_file(history), Not(HasSubstr("Secret")));
}

TEST_F(ChatCli, AnImageGoesWithTheNextMessageHoweverItsNameIsQuoted) {
  const std::string image = folder / "a b.png";
  fs::copy(source_path("tests/fixtures/vision/images/tiny.png"), image);
  const Arguments common{
      "generate",     "--model",        source_path("tests/fixtures/vision/smolvlm"),
      "--device=cpu", "--max-tokens=4", "--format=json",
      "--seed=0"};
  Arguments direct = common;
  direct.insert(direct.end(), {"What?", "--image", image});
  const std::string wanted = succeed(direct);
  for (const std::string& name : {image, "'" + image + "' ", (folder / "a\\ b.png").string()}) {
    write_file(folder / "stdin", "/image " + name + "\nWhat?\n/bye\nUnheard\n");
    EXPECT_EQ(succeed(common), wanted) << name;
  }
}

}  // namespace
}  // namespace warploom::test
