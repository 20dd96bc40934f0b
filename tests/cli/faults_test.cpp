// Kills, full disks, closed pipes and a hub that fails. Nothing half-written may be used, nothing
// may pile up, and the next run must work.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <future>

#include "cli/program.h"
#include "support/mock_server.h"
#include "support/speech.h"
#include "warploom/gguf.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) names.push_back(entry.path().filename());
  }
  return names;
}

class Faults : public ProgramTest {
 protected:
  /// No file can grow past 4000 bytes, which leaves room for the messages.
  Outcome on_a_full_disk(const Arguments& arguments) {
    const Arguments usual = command;
    command.insert(command.begin(), {"prlimit", "--fsize=4000"});
    Outcome outcome = warploom(arguments);
    command = usual;
    return outcome;
  }

  const std::string whisper = whisper_fixture();
  const std::string sample = source_path("samples/hello.flac");
  const std::string gguf = out + "/model.gguf";
};

TEST_F(Faults, AKillDuringQuantisationLeavesNoFile) {
  create_folder(out);
  const Reporter deadly{.on_progress = [](const Progress& progress) {
    if (progress.done > progress.total / 2) std::raise(SIGKILL);
  }};
  for (int i = 0; i < 2; ++i) {
    EXPECT_EXIT(save_gguf(Checkpoint(whisper), gguf, {DType::q8_0, 1, deadly}),
                testing::KilledBySignal(SIGKILL), "");
  }
  EXPECT_FALSE(fs::exists(gguf));
  succeed({"quantize", whisper, "-o", gguf});
  succeed({"inspect", gguf});
  EXPECT_THAT(files_in(out), ElementsAre("model.gguf"));
}

TEST_F(Faults, AFullDiskIsAnErrorThatKeepsTheOldFile) {
  const std::string image = out + "/fox.png", array = out + "/last_hidden_state.npy";
  const std::map<std::string, Arguments> commands = {
      {gguf, {"quantize", whisper, "-o", gguf}},
      {image,
       {"imagine", "fox", "--model", source_path("tests/fixtures/flux2/klein"), "--size=64x64",
        "--steps=1", "--device=cpu", "-o", image}},
      {array,
       {"run", whisper, "--graph=encoder", "--device=cpu", "--output-dir", out, "--input",
        input("input_features", whisper_expected("input_features"))}}};
  create_folder(out);
  for (const auto& [file, arguments] : commands) {
    write_file(file, "old");
    const Outcome outcome = on_a_full_disk(arguments);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("cannot write " + file + ": File too large"));
    EXPECT_EQ(read_text_file(file), "old");
    succeed(arguments);
    EXPECT_GT(fs::file_size(file), 4000);
  }
  EXPECT_EQ(files_in(out).size(), commands.size());
}

TEST_F(Faults, AFullCacheCostsAWarningAndNotTheResult) {
  const Arguments arguments = {"transcribe",      sample,         "--model",
                               whisper,           "--device=cpu", "--temperature=0",
                               "--quantize=q8_0", "--cache-dir",  out};
  const Outcome full = on_a_full_disk(arguments);
  EXPECT_EQ(full.status, 0);
  EXPECT_THAT(full.err, HasSubstr("the next start will repeat"));
  EXPECT_EQ(succeed(arguments), full.out);
  EXPECT_EQ(succeed(arguments), full.out);
  EXPECT_THAT(files_in(out), Each(testing::EndsWith(".warploom")));
}

TEST_F(Faults, AClosedPipeEndsTheCommandAtOnce) {
  for (const char* name : {"stdin", "pipe"}) ASSERT_EQ(mkfifo((folder / name).c_str(), 0600), 0);
  std::optional<File> audio(std::in_place, folder / "stdin", O_RDWR);
  std::optional<File> reader(std::in_place, folder / "pipe", O_RDWR);
  const pid_t child = start({"transcribe", "-", sample, "absent.wav", "--model", whisper,
                             "--device=cpu", "--temperature=0"},
                            folder / "pipe");
  reader.reset();
  audio = File(folder / "stdin", O_WRONLY);  // Or a write would outwait a program that has gone.
  audio->write(read_text_file(sample));
  audio.reset();
  const Outcome outcome = finish(child);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err,
              testing::EndsWith("error: cannot write to standard output: Broken pipe\n"));
}

TEST_F(Faults, ClosedStreamsAreNotMistakenForFiles) {
  command.insert(command.begin(), {"sh", "-c", R"(exec "$0" "$@" <&- >&-)"});
  EXPECT_THAT(refuse({"devices"}), HasSubstr("cannot write to standard output"));
  EXPECT_THAT(refuse({"transcribe", "-", "--model", whisper}),
              HasSubstr("standard input is empty"));
}

/// The hub has the small files of a model, and sends those who want its weights to a second server.
class HubFaults : public Faults {
 protected:
  HubFaults() {
    environment.use_hub(hub.url(), home);
    environment.set("HF_TOKEN", "hf_secret");
  }

  void TearDown() override {
    released.set_value();
    EXPECT_THAT(hub.seen("Authorization"), Each("Bearer hf_secret"));
    EXPECT_THAT(cdn.seen("Authorization"), Each(""));
  }

  void serve_hub(const Request& request, Response& response) const {
    const std::string name = fs::path(request.path).filename();
    response.set_header("X-Repo-Commit", std::string(40, 'a'));
    if (name == "model.safetensors") {
      response.set_header("X-Linked-Etag", "weights");
      response.set_header("X-Linked-Size", std::to_string(weights.size()));
      response.set_redirect(cdn.url() + "/weights");
    } else if (fs::is_regular_file(model / name)) {
      response.set_header("ETag", name);
      response.set_content(read_text_file(model / name), "text/plain");
    } else {
      response.status = 404;
    }
  }

  /// Sends 1000 bytes, and then drops the connection, either at once or at the end of the test.
  Handler stop_early(bool stalls) {
    return [=, this](const Request&, Response& response) {
      response.set_content_provider(
          weights.size(), "text/plain",
          [=, this](std::size_t offset, std::size_t, httplib::DataSink& sink) {
            sink.write(weights.data() + offset, 1000);
            if (stalls) end_of_test.wait();
            return false;
          });
    };
  }

  static Arguments chat_with(const std::string& model) {
    return {"generate", "Hello", "--model", model, "--device=cpu", "--max-tokens=8"};
  }

  void expect_the_next_run_to_work() const {
    EXPECT_EQ(succeed(chat_with("acme/chat")), succeed(chat_with(model)));
    EXPECT_EQ(read_text_file(blob), weights);
    EXPECT_THAT(files_in(home), Each(testing::Not(testing::ContainsRegex("\\.(incomplete|tmp)$"))));
  }

  const fs::path model = source_path("tests/fixtures/decoder/chat");
  const std::string weights = read_text_file(model / "model.safetensors");
  const fs::path home = folder / "测试 é", blob = home / "hub/models--acme--chat/blobs/weights";
  std::promise<void> released;
  const std::shared_future<void> end_of_test = released.get_future();
  MockServer cdn{
      [this](const Request&, Response& response) { response.set_content(weights, "text/plain"); }};
  MockServer hub{
      [this](const Request& request, Response& response) { serve_hub(request, response); }};
};

TEST_F(HubFaults, AKilledDownloadResumes) {
  cdn.answer(stop_early(true), 2);
  for (const std::uintmax_t bytes : {1000, 2000}) {
    const pid_t child = start(chat_with("acme/chat"));
    std::error_code absent;
    EXPECT_TRUE(
        eventually([&] { return fs::file_size(blob.string() + ".incomplete", absent) == bytes; }));
    kill(child, SIGKILL);
    EXPECT_EQ(finish(child).status, -1);
    EXPECT_FALSE(fs::exists(blob));
  }
  expect_the_next_run_to_work();
  EXPECT_THAT(cdn.seen("Range"), ElementsAre("", "bytes=1000-", "bytes=2000-"));
}

TEST_F(HubFaults, ADownloadOntoAFullDiskResumes) {
  for (const char* name : {"config.json", "generation_config.json", "tokenizer.json",
                           "tokenizer_config.json", "chat_template.jinja"}) {
    Checkpoint("acme/chat").optional_file(name);
  }
  const Outcome outcome = on_a_full_disk(chat_with("acme/chat"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("weights.incomplete: File too large"));
  expect_the_next_run_to_work();
  EXPECT_THAT(cdn.seen("Range"), ElementsAre("", "bytes=4000-"));
}

TEST_F(HubFaults, StallsCutsAndBusyServersAreWaitedOut) {
  environment.set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  hub.answer(status(429));
  cdn.answer(stop_early(false));
  cdn.answer(status(500));
  cdn.answer([this](const Request&, Response&) { end_of_test.wait(); });
  const Outcome outcome = warploom(chat_with("acme/chat"));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("status 429"), HasSubstr("status 500"), HasSubstr("too slow")));
  expect_the_next_run_to_work();
}

TEST_F(HubFaults, ARefusalNamesItsRemedyAndIsNotRemembered) {
  hub.answer(status(401));
  EXPECT_THAT(refuse(chat_with("acme/chat")),
              AllOf(HasSubstr("status 401"), HasSubstr("your token"),
                    testing::Not(HasSubstr("hf_secret"))));
  expect_the_next_run_to_work();
}

TEST_F(HubFaults, TheTokenFollowsNoRedirectOfAQuestionEither) {
  cdn.answer(status(403));
  hub.answer(status(307, {{"Location", cdn.url() + "/elsewhere"}}));
  refuse(chat_with("acme/chat"));
  EXPECT_THAT(cdn.seen("Authorization"), ElementsAre(""));
}

}  // namespace
}  // namespace warploom::test
