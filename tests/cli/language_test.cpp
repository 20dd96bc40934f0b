// The commands on a language model.

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/files.h"
#include "cli/program.h"
#include "support/decoder.h"
#include "support/rows.h"
#include "support/speech.h"
#include "support/vision.h"
#include "warploom/npy.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using test::Arguments;
using test::Outcome;
using testing::AllOf;
using testing::HasSubstr;

class LanguageCli : public test::ProgramTest {
 protected:
  Arguments generate(Arguments more) const {
    more.insert(more.begin(), {"generate", "--model", chat, "--precision", "f32"});
    return more;
  }

  std::string chat = test::decoder_fixture("chat");
  const json results = json::parse(read_text_file(chat + "/expected/results.json"));
};

TEST_F(LanguageCli, TakesImagesBeforeOrAfterThePrompt) {
  chat = test::vision_fixture();
  const std::string image = test::vision_image("wide.png");
  for (Arguments words :
       {Arguments{"--image", image, "What is it?"}, Arguments{"What is it?", "--image", image}}) {
    words.insert(words.end(), {"--max-tokens=6", "--format=json"});
    EXPECT_EQ(json::parse(succeed(generate(words))).at("tokens"),
              test::vision_cases()[0]["tokens"]);
  }
  write_file(folder / "stdin", "What is it?\n");
  EXPECT_EQ(json::parse(succeed(generate({"--image", image, "--max-tokens=6", "--format=json"})))
                .at("tokens"),
            test::vision_cases()[0]["tokens"]);
  EXPECT_THAT(refuse(generate({"Hi", "--image", "absent.png"})), HasSubstr("absent.png"));
  EXPECT_THAT(refuse(generate({"Hi", "--mmproj", test::vision_gguf("mmproj-gemma3")})),
              HasSubstr("of width 22"));
}

TEST_F(LanguageCli, GeneratesTextAndJson) {
  const json reply = json::parse(
      succeed(generate({"Hello", "--system", "Be brief.", "--max-tokens=24", "--format=json"})));
  for (const char* key : {"text", "prompt_tokens", "tokens"}) {
    EXPECT_EQ(reply.at(key), results["chat"][key]);
  }
  EXPECT_EQ(succeed(generate({"--raw", "--stop", "m", "Hello"})), "\uFFFD22\n");
  write_file(folder / "stdin", "Hello");
  EXPECT_EQ(succeed(generate({"--raw", "--max-tokens=24"})),
            results["raw"]["text"].get<std::string>() + "\n");
  write_file(folder / "stdin", "");
  const auto sample = [&](const char* seed) {
    return succeed(generate({"Hi", "--top-p=0.9", "--max-tokens=24", "--seed", seed}));
  };
  EXPECT_EQ(sample("1"), sample("1"));
  EXPECT_NE(sample("1"), sample("2"));
  EXPECT_THAT(refuse(generate({"Hi", "--top-p=2"}), 2), HasSubstr("--top-p"));
  EXPECT_THAT(refuse(generate({"Hi", "--raw", "--system=x"}), 2), HasSubstr("--system"));
  EXPECT_THAT(refuse({"generate", "Hi", "--model", test::whisper_fixture()}),
              HasSubstr("'whisper'"));
}

TEST_F(LanguageCli, FollowsASchemaOrAGrammarAsAnEditorSavesIt) {
  const std::string file = folder / "rules";
  write_file(file, "\xEF\xBB\xBF{\"enum\":\r\n [\"warp\"]}\r\n");
  EXPECT_EQ(succeed(generate({"Hi", "--json-schema", file})), "\"warp\"\n");
  write_file(file, "\xEF\xBB\xBFroot ::= thread \"!\"\r\nthread ::= \"weft\"\r\n");
  EXPECT_EQ(succeed(generate({"Hi", "--grammar", file})), "weft!\n");
  write_file(file, R"({"not": {}})");
  EXPECT_THAT(refuse(generate({"Hi", "--json-schema", file})), HasSubstr("'not'"));
  EXPECT_THAT(refuse(generate({"Hi", "--json-schema", file, "--regex=a"}), 2),
              HasSubstr("--regex"));
}

TEST_F(LanguageCli, ReportsLogprobs) {
  const json reply =
      json::parse(succeed(generate({"Hi", "--raw", "--repetition-penalty=1", "--temperature=0",
                                    "--max-tokens=3", "--logprobs=2", "--format=json"})));
  ASSERT_EQ(reply["logprobs"].size(), 3);
  const json& top = reply["logprobs"][2]["top"];
  EXPECT_EQ(top[0]["token"], reply["tokens"][2]);
  EXPECT_EQ(top[0]["logprob"], reply["logprobs"][2]["logprob"]);
  EXPECT_LT(top[1]["logprob"], top[0]["logprob"]);
}

TEST_F(LanguageCli, ReportsAFreshSeedThatRepeatsTheReply) {
  const auto sample = [&](Arguments more) {
    more.insert(more.end(), {"Hi", "--temperature=2", "--min-p=0.001", "--top-k=-1",
                             "--min-tokens=24", "--max-tokens=24", "--format=json"});
    return json::parse(succeed(generate(more)));
  };
  const json first = sample({});
  EXPECT_NE(sample({})["tokens"], first["tokens"]);
  EXPECT_NE(sample({"--seed", "-1"})["tokens"], sample({"--seed=-1"})["tokens"]);
  EXPECT_EQ(sample({"--seed", first["seed"].dump()}), first);
  EXPECT_THAT(refuse(generate({"Hi", "--seed=-2"}), 2), HasSubstr("--seed"));
  EXPECT_EQ(succeed(generate({"--raw", "--max-tokens", "-1", "--stop-token-id", "76", "Hello"})),
            "\uFFFD22\n");
}

TEST_F(LanguageCli, PipedTextFollowsThePrompt) {
  const auto prompt_of = [&](const std::string& piped, Arguments more) {
    write_file(folder / "stdin", piped);
    more.insert(more.end(), {"--max-tokens=1", "--format=json"});
    return json::parse(succeed(generate(more))).at("prompt_tokens");
  };
  EXPECT_EQ(prompt_of("\uFEFFone\r\ntwo", {"Sum up:"}), prompt_of("", {"Sum up:\n\none\ntwo"}));
  for (const char* utf16 : {"\xFF\xFE\x42\x7D", "\xFE\xFF\x7D\x42"}) {
    EXPECT_EQ(prompt_of(utf16, {"Sum up:"}), prompt_of("終", {"Sum up:"}));
  }
  write_file(folder / "stdin", std::string("\xFF\xFE\x42"));
  EXPECT_THAT(refuse(generate({"Sum up:"})), HasSubstr("UTF-16"));
  EXPECT_EQ(prompt_of("b", {"--raw", "a"}), prompt_of("\n", {"--raw", "a\n\nb"}));

  write_file(folder / "stdin", std::string(1 << 20, 'a'));
  for (const Arguments& more : {Arguments{"Sum up:"}, Arguments{"--raw"}, Arguments{}}) {
    EXPECT_THAT(refuse(generate(more)), HasSubstr("far more"));
  }
  fs::remove(folder / "stdin");
  fs::create_symlink("/dev/zero", folder / "stdin");
  EXPECT_THAT(refuse(generate({"Sum up:"})), HasSubstr("cannot fit the context"));
}

TEST_F(LanguageCli, ATerminalEditsLinesAndTakesAPasteAsOneTurn) {
  fs::copy(chat, folder / "long");
  chat = folder / "long";
  json config = json::parse(read_text_file(chat + "/config.json"));
  config["max_position_embeddings"] = 8192;
  write_file(chat + "/config.json", config.dump());
  const Arguments common = {"--max-tokens=0", "--format=json"};
  const std::string line(5000, 'x');
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"ac\x1b[Dé\r", "aéc"},
      {"\x1b[200~one\r\n\r\n\ttwo\x1b[201~!\r", "one\n\n\ttwo!"},
      {"one\r\rtwo\r", "one\n\ntwo"},
      {line + "\r", line}};
  for (const auto& [keys, text] : cases) {
    fs::remove(folder / "stdin");
    Arguments direct = common;
    direct.push_back(text);
    const json wanted = json::parse(succeed(generate(direct))).at("prompt_tokens");

    const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    ASSERT_EQ(unlockpt(terminal), 0);
    command.insert(command.begin(), {"sh", "-c", R"(exec "$@" <>"$0")", ptsname(terminal)});
    const pid_t child = start(generate(common));
    command.erase(command.begin(), command.begin() + 4);
    std::string screen, unsent = keys + "\x04";
    EXPECT_TRUE(test::eventually([&] {
      std::array<char, 4096> bytes{};
      screen.append(bytes.data(), std::max<ssize_t>(read(terminal, bytes.data(), bytes.size()), 0));
      if (screen.find("> ") == screen.npos) return false;
      unsent.erase(0, std::max<ssize_t>(write(terminal, unsent.data(), unsent.size()), 0));
      return screen.ends_with("\x1b[?2004l");
    }));
    termios mode{};
    tcgetattr(terminal, &mode);
    EXPECT_EQ(mode.c_lflag & (ICANON | ECHO), ICANON | ECHO);
    close(terminal);
    EXPECT_EQ(json::parse(finish(child).out).at("prompt_tokens"), wanted);
  }
}

TEST_F(LanguageCli, ChatsOverPipedLines) {
  write_file(folder / "stdin", "Hello\r\n\nMore\n/clear\nHello");
  std::istringstream lines(succeed(generate({"--max-tokens=5", "--format=json"})));
  std::array<json, 3> turns;
  for (json& turn : turns) lines >> turn;
  EXPECT_GE(turns[1]["reused_tokens"], turns[0]["prompt_tokens"].size());
  EXPECT_EQ(turns[2]["prompt_tokens"], turns[0]["prompt_tokens"]);
  EXPECT_EQ(turns[2]["tokens"], turns[0]["tokens"]);

  const Outcome full = warploom(generate({"--context=30"}));
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err, AllOf(HasSubstr("cut short"), HasSubstr("error: the context is full")));
}

TEST_F(LanguageCli, AByteOrderMarkAndCarriageReturnsAreNotPartOfAPrompt) {
  const auto reply = [&](const std::string& text, Arguments more) {
    write_file(folder / "stdin", text);
    more.insert(more.end(), {"--max-tokens=2", "--seed=0", "--format=json"});
    return succeed(generate(more));
  };
  const std::string clean = "One\n\ntwo\n", windows = "\uFEFFOne\r\n\r\ntwo\r\n";
  EXPECT_EQ(reply(windows, {}), reply(clean, {}));
  EXPECT_EQ(reply(windows, {"--raw"}), reply(clean, {"--raw"}));
  EXPECT_EQ(reply("", {windows, "--system", "\uFEFFOne\r"}), reply("", {clean, "--system", "One"}));
  EXPECT_NE(reply("a\rb", {"--raw"}), reply("ab", {"--raw"}));
}

TEST_F(LanguageCli, AModelWithoutATemplateOnlyContinuesText) {
  fs::copy(chat, folder / "base");
  chat = folder / "base";
  fs::remove(folder / "base/chat_template.jinja");
  const Outcome outcome = warploom(generate({"Hello", "--stop=m"}));
  EXPECT_EQ(outcome.out, "\uFFFD22\n");
  EXPECT_THAT(outcome.err, HasSubstr("no chat template"));
  EXPECT_THAT(refuse(generate({})), HasSubstr("--raw"));

  const auto prompt_length = [&](Arguments more) {
    more.insert(more.end(), {"<turn>", "--format=json"});
    return json::parse(succeed(generate(more))).at("prompt_tokens").size();
  };
  EXPECT_LT(prompt_length({"--raw"}), prompt_length({}));  // Only there is it one token.
}

TEST_F(LanguageCli, ATemplateThatDidNotArriveIsNamed) {
  fs::copy(chat, folder / "clone");
  chat = folder / "clone";
  const fs::path file = fs::path(chat) / "chat_template.jinja";
  write_file(file, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 368\n");
  EXPECT_THAT(refuse(generate({"Hello"})), AllOf(HasSubstr(file), HasSubstr("Git LFS pointer")));
  write_file(file, "");
  EXPECT_THAT(refuse(generate({"Hello"})), HasSubstr(file.string() + " is empty"));
}

TEST_F(LanguageCli, RunsAndTimesTheGraphs) {
  const auto run = [&](const char* graph, const Array& ids, Arguments more) {
    more.insert(more.begin(), {"run", chat, "--precision=f32", "--graph", graph, "--output-dir",
                               out, "--input", input("input_ids", ids)});
    succeed(more);
    return read_npy(out + "/logits.npy");
  };
  const Array ids = test::decoder_expected("chat", "input_ids");
  const Array logits = test::decoder_expected("chat", "logits");
  EXPECT_LT(test::relative_error(run("logits", ids, {}), logits), 1e-4);
  run("prefill", test::cut<std::int64_t>(ids, {0, 0, 0}, 9), {});
  const Array stepped = run("step", test::cut<std::int64_t>(ids, {9, 2, 7}, 1),
                            {input("cache_lengths", test::ints({9, 2, 7})), "--input-dir", out});
  EXPECT_LT(test::relative_error(stepped, test::cut<float>(logits, {9, 2, 7}, 1)), 1e-4);

  const json stages = json::parse(succeed({"bench", chat + "/config.json", "--random-weights",
                                           "--prompt-tokens=40", "--runs=2", "--format=json"}))
                          .at("stages");
  EXPECT_EQ(stages["prompt"]["tokens"], 40);
  EXPECT_EQ(stages["token"]["calls"], 64);
  EXPECT_GT(stages["token"]["weight_gbps"], 0);
  const json batched =
      json::parse(succeed({"bench", chat, "--batch=3", "--runs=1", "--format=json"}));
  EXPECT_EQ(batched["stages"]["chats"]["tokens"], 3 * 32);
}

}  // namespace
}  // namespace warploom
