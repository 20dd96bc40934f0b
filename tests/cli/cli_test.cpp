// What all commands share, and those that take any kind of model.

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "cli/program.h"
#include "support/speech.h"
#include "warploom/npy.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using test::whisper_expected;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

using test::Arguments;
using test::Outcome;

class Cli : public test::ProgramTest {
 protected:
  const std::string model = test::whisper_fixture();
  const std::string sample = test::source_path("samples/hello.flac");
};

TEST_F(Cli, VersionHelpAndUsage) {
  EXPECT_THAT(succeed({"--version"}), StartsWith("warploom 0."));
  EXPECT_THAT(succeed({"transcribe", "--help"}), HasSubstr("openai/whisper-small"));
  EXPECT_THAT(refuse({}, 2), HasSubstr("transcribe"));
  EXPECT_THAT(refuse({"sing"}, 2), HasSubstr("sing"));
  EXPECT_THAT(refuse({"transcribe"}, 2), HasSubstr("AUDIO"));
  EXPECT_THAT(refuse({"transcribe", sample, "--format", "doc"}, 2), HasSubstr("srt"));
  EXPECT_THAT(refuse({"transcribe", sample, "--beam-size", "0"}, 2), HasSubstr("--beam-size"));
  EXPECT_THAT(refuse({"run", model, "--graph", "encoder", "--input", "x.npy"}, 2),
              HasSubstr("NAME=FILE"));
}

TEST_F(Cli, WordsAndNumbersAreTakenAsTheyAreWritten) {
  EXPECT_THAT(refuse({"inspect", model, "--graph=step", "--input", "[a,b]"}, 2),
              HasSubstr("'[a,b]'"));
  EXPECT_THAT(refuse({"transcribe", "[a,b]", "--model", model, "--", "-c"}),
              AllOf(HasSubstr("[a,b]"), HasSubstr("2 of 2 files failed")));
  EXPECT_THAT(refuse({"segment", "[a,b]", "--text", "[c, d]"}), HasSubstr("[a,b]"));
  EXPECT_THAT(refuse({"serve", "[a,b]", "--model", "[a,b]"}), HasSubstr("named '[a,b]'"));
  EXPECT_THAT(succeed({"cache", "--cache-dir", out, "--cache-limit=010MiB"}),
              HasSubstr("at most 10 MiB"));
  EXPECT_THAT(succeed({"cache", "--cache-dir", out, "--cache-limit=0.25GiB"}),
              HasSubstr("at most 256 MiB"));
  EXPECT_EQ(json::parse(succeed({"bench", model, "--device=cpu", "--runs=010", "--until=log_mel",
                                 "--format=json"}))["stages"]["log_mel"]["calls"],
            10);
  for (const char* flag : {"--seed=-1", "--cache-limit=-1"}) {
    EXPECT_THAT(refuse({"transcribe", flag}, 2), HasSubstr("must not be negative"));
  }
}

TEST_F(Cli, AnEmptyValueDoesNotTakeTheNextWord) {
  const auto transcribe = [&](Arguments more) {
    more.insert(more.begin(), {"transcribe", "--model", model, "--device=cpu"});
    return refuse(more);
  };
  EXPECT_THAT(transcribe({"--initial-prompt=", "a", "b"}), HasSubstr("2 of 2 files"));
  EXPECT_THAT(transcribe({"a", "--hotwords", "--language=", "b"}), HasSubstr("2 of 2 files"));
  EXPECT_THAT(transcribe({"++", "", "--", "--language="}),
              AllOf(HasSubstr("read ++"), HasSubstr("an empty path"), HasSubstr("3 of 3 files")));
  for (const char* flag : {"--seed=", "--duration=", "--cache-limit="}) {
    EXPECT_THAT(refuse({"transcribe", flag, "1", "a"}, 2), HasSubstr(std::string(flag, 6)));
  }
}

TEST_F(Cli, DevicesListsEveryBackend) {
  EXPECT_THAT(succeed({"devices"}),
              AllOf(HasSubstr("cpu"), HasSubstr("cuda"), HasSubstr("vulkan")));
  EXPECT_THAT(
      json::parse(succeed({"devices", "--format", "json"})).at(0).at("name").get<std::string>(),
      testing::AnyOf("cpu", StartsWith("cuda")));
}

TEST_F(Cli, FailuresNameTheirCause) {
  const std::string missing = folder / "missing.wav";
  const std::string text = folder / "notes.wav";
  write_file(text, "These are notes, and no recording.");
  EXPECT_THAT(refuse({"transcribe", missing, "--model", model}),
              AllOf(HasSubstr(missing), HasSubstr("No such file")));
  EXPECT_THAT(refuse({"transcribe", text, "--model", model}),
              AllOf(HasSubstr(text), HasSubstr("audio")));
  EXPECT_THAT(refuse({"transcribe", sample, "--model", model, "--device", "cuda:99"}),
              HasSubstr("cuda"));
  EXPECT_THAT(refuse({"transcribe", sample, "--model", folder / "nothing"}), HasSubstr("nothing"));
  EXPECT_THAT(refuse({"transcribe", sample, "--model", model, "--language", "xx"}),
              HasSubstr("'xx'"));
  EXPECT_THAT(refuse({"transcribe", sample, "--model", model, "--output-dir", text}),
              HasSubstr(text));
  EXPECT_THAT(refuse({"transcribe", sample, "--model", test::whisper_fixture("untied")}),
              HasSubstr("tokenizer"));

  write_file(folder / "config.json", R"({"model_type": "bloom"})");
  EXPECT_THAT(refuse({"transcribe", sample, "--model", folder.path()}),
              AllOf(HasSubstr("Whisper"), HasSubstr("bloom")));
  EXPECT_THAT(refuse({"bench", folder.path()}), AllOf(HasSubstr("whisper"), HasSubstr("bloom")));
}

TEST_F(Cli, ImagineKeepsAnEarlierPictureOfTheSameSeed) {
  const fs::path before = fs::current_path();
  fs::current_path(folder.path());
  write_file("image-5.png", "An earlier picture.");
  Arguments arguments = {"imagine", "a fox", "--seed=5", "--device=cpu", "--model=./absent"};
  EXPECT_THAT(refuse(arguments), HasSubstr("image-5.png exists"));
  arguments.emplace_back("--overwrite");
  EXPECT_THAT(refuse(arguments), HasSubstr("absent"));
  fs::current_path(before);
}

TEST_F(Cli, AResultThatCannotBeWrittenIsAFailure) {
  const Outcome outcome = warploom({"devices"}, "/dev/full");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("standard output"));
}

TEST_F(Cli, AutoSaysWhatItChoseUnlessQuiet) {
  Arguments arguments = {"inspect", model, "--graph", "cross_kv"};
  EXPECT_THAT(warploom(arguments).err, StartsWith("warploom: using "));
  arguments.emplace_back("--quiet");
  EXPECT_EQ(warploom(arguments).err, "");
}

TEST_F(Cli, InspectShowsTensorsAndGraphs) {
  EXPECT_THAT(succeed({"inspect", model}),
              AllOf(HasSubstr("\"d_model\": 32"), HasSubstr("model.encoder.conv1.weight"),
                    HasSubstr("f16[32, 10, 3]")));
  EXPECT_THAT(succeed({"inspect", model, "--graph", "encoder", "--stage", "hir"}),
              HasSubstr("layer_norm"));
  for (const char* graph : {"decoder", "prefill", "step"}) {
    EXPECT_THAT(succeed({"inspect", model, "--graph", graph, "--stage", "plan"}),
                HasSubstr("logits"));
  }
  EXPECT_THAT(succeed({"inspect", model, "--graph", "step", "--format", "svg"}), HasSubstr("<svg"));
  EXPECT_GT(succeed({"inspect", model, "--graph", "step", "--fusion", "none"}).size(),
            succeed({"inspect", model, "--graph", "step"}).size());
  EXPECT_THAT(refuse({"inspect", model, "--graph", "trunk"}),
              HasSubstr("encoder, decoder, cross_kv"));
}

TEST_F(Cli, QuantizeWritesAFileThatIsEnoughByItself) {
  const std::string file = folder / "测试 é.gguf";
  EXPECT_THAT(warploom({"quantize", model, "--type", "Q4_K", "-o", file}).err,
              AllOf(HasSubstr("get q5_0"), HasSubstr("wrote " + file)));
  EXPECT_THAT(succeed({"inspect", file}),
              AllOf(HasSubstr("\"d_model\": 32"), HasSubstr("q5_0[32, 32]")));
  succeed({"quantize", model, "--type", "f16", "-o", file});
  const auto transcript = [&](const std::string& source) {
    return succeed({"transcribe", sample, "--model", source, "--temperature", "0"});
  };
  EXPECT_EQ(transcript(file), transcript(model));

  EXPECT_THAT(refuse({"quantize", model}, 2), HasSubstr("--output"));
  EXPECT_THAT(refuse({"quantize", model, "--type", "fp8", "-o", file}, 2), HasSubstr("q8_0"));
  EXPECT_THAT(refuse({"quantize", model, "-o", folder / "m.bin"}), HasSubstr("end in .gguf"));
  EXPECT_THAT(refuse({"quantize", model, "-o", file + "/m.gguf"}), HasSubstr(file));
  EXPECT_THAT(refuse({"quantize", model, "-o", file, "--device=cuda"}, 2), HasSubstr("--device"));
  succeed({"quantize", model, "-o", out + "/m.gguf"});
}

TEST_F(Cli, EveryCommandTakesQuantizeAndGgufFiles) {
  const std::string frozen = test::source_path("tests/fixtures/gguf/version1/chat-q8_0.gguf");
  EXPECT_THAT(succeed({"inspect", frozen}),
              AllOf(HasSubstr("llama.block_count"), HasSubstr("(264 items)")));
  EXPECT_THAT(succeed({"inspect", frozen, "--graph", "step", "--stage", "hir"}), HasSubstr("q8_0"));
  EXPECT_THAT(succeed({"inspect", test::source_path("tests/fixtures/gguf/types.gguf")}),
              HasSubstr("number 4, not supported"));
  for (const std::string& source : {model, frozen}) {
    EXPECT_THAT(succeed({"inspect", source, "--quantize", "q4_1"}), HasSubstr("q4_1["));
    EXPECT_THAT(succeed({"inspect", source, "--random-weights", "--quantize", "nvfp4"}),
                HasSubstr("nvfp4["));
  }
  EXPECT_THAT(warploom({"transcribe", sample, "--model", model, "--quantize", "q6_k"}).err,
              HasSubstr("get q8_0"));
  EXPECT_THAT(refuse({"inspect", model, "--quantize", "q9"}, 2), HasSubstr("q4_k"));
}

TEST_F(Cli, RunNamesBadInputs) {
  const auto encode = [&](const std::string& assignment) {
    return refuse({"run", model, "--graph", "encoder", "--input", assignment, "--output-dir", out});
  };
  EXPECT_THAT(encode(input("mel", Array(DType::f32, {1, 10, 8}))),
              HasSubstr("--input input_features="));
  EXPECT_THAT(encode(input("input_features", Array(DType::f32, {10, 8}))),
              HasSubstr("[batch, mel bins, frames]"));
  EXPECT_THAT(encode(input("input_features", Array(DType::f32, {1, 80, 8}))),
              AllOf(HasSubstr("[1, 10, 8]"), HasSubstr("[1, 80, 8]")));
  EXPECT_THAT(encode("input_features=absent.npy"), HasSubstr("absent.npy"));
  const std::string audio = input("encoder_hidden_states", Array(DType::f32, {1, 5, 32}));
  const std::string ids = input("input_ids", Array({1, 1}, std::vector<std::int64_t>{323}));
  EXPECT_THAT(
      refuse({"run", model, "--graph", "decoder", "--input", audio, ids, "--output-dir", out}),
      HasSubstr("range"));
  EXPECT_THAT(
      refuse({"run", model, "--graph", "cross_kv", "--input", audio, ids, "--output-dir", out}),
      HasSubstr("no input or state 'input_ids'"));
}

class CliOnDevice : public Cli, public testing::WithParamInterface<std::string> {
 protected:
  void run(const std::string& graph, const Arguments& inputs) const {
    Arguments arguments = {"run",          model,         "--graph", graph,         "--device",
                           GetParam(),     "--precision", "f32",     "--input-dir", out,
                           "--output-dir", out,           "--input"};
    arguments.insert(arguments.end(), inputs.begin(), inputs.end());
    create_folder(out);
    succeed(arguments);
  }

  Array result(const std::string& name) const { return read_npy(fs::path(out) / (name + ".npy")); }

  /// Positions `begin` to `end` of an array [3, 7, ...].
  template <typename T>
  static Array columns(const Array& array, std::int64_t begin, std::int64_t end) {
    const std::int64_t inner = array.size() / 21;
    std::vector<T> values;
    for (std::int64_t i = 0; i < array.size(); ++i) {
      if (i / inner % 7 >= begin && i / inner % 7 < end) values.push_back(array.values<T>()[i]);
    }
    Shape shape = array.shape();
    shape[1] = end - begin;
    return {shape, values};
  }
};
INSTANTIATE_TEST_SUITE_P(On, CliOnDevice, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(CliOnDevice, RunChainsAllFiveGraphs) {
  const Array ids = whisper_expected("input_ids");
  const Array logits = whisper_expected("logits");
  run("encoder", {input("input_features", whisper_expected("input_features"))});
  EXPECT_LT(
      test::relative_error(result("last_hidden_state"), whisper_expected("last_hidden_state")),
      1e-4);

  const std::string audio = input("encoder_hidden_states", result("last_hidden_state"));
  run("decoder", {audio, input("input_ids", ids)});
  EXPECT_LT(test::relative_error(result("logits"), logits), 1e-4);

  run("cross_kv", {audio});
  run("prefill", {input("input_ids", columns<std::int64_t>(ids, 0, 6))});
  EXPECT_LT(test::relative_error(result("logits"), columns<float>(logits, 0, 6)), 1e-4);
  run("step", {input("input_ids", columns<std::int64_t>(ids, 6, 7)),
               input("cache_lengths", Array({3}, std::vector<std::int64_t>{6, 6, 6}))});
  EXPECT_LT(test::relative_error(result("logits"), columns<float>(logits, 6, 7)), 1e-4);

  fs::remove(fs::path(out) / "cross.1.value.npy");
  EXPECT_THAT(refuse({"run", model, "--graph", "prefill", "--input-dir", out, "--input",
                      input("input_ids", ids)}),
              HasSubstr("cross.1.value"));
}

TEST_P(CliOnDevice, BenchNeedsOnlyAConfig) {
  fs::copy_file(fs::path(model) / "config.json", folder / "config.json");
  const json report = json::parse(succeed(
      {"bench", folder / "config.json", "--random-weights", "--device", GetParam(), "--batch", "2",
       "--beam-size", "3", "--runs", "2", "--format", "json", "--trace", folder / "trace.json"}));
  EXPECT_EQ(report.at("device"), GetParam());
  EXPECT_EQ(report.at("stages").at("log_mel").at("calls"), 2);
  constexpr int windows = 2 + 2 * 4;  // The opening, and two lanes. Each is a second long.
  EXPECT_NEAR(report.at("stages").at("transcribe").at("audio_seconds").get<double>() / windows, 1,
              0.025);
  for (const char* stage : {"encoder", "cross_kv", "prefill", "token"}) {
    double share = 0;
    for (const json& kernel : report.at("stages").at(stage).at("kernels"))
      share += kernel.at("share").get<double>();
    EXPECT_NEAR(share, 1, 1e-9) << stage;
  }
  EXPECT_GT(json::parse(read_text_file(folder / "trace.json")).at("traceEvents").size(), 20);
  EXPECT_THAT(succeed({"bench", model, "--device", GetParam(), "--runs", "1"}),
              AllOf(HasSubstr("token"), HasSubstr("GFLOP/s")));
}

}  // namespace
}  // namespace warploom
