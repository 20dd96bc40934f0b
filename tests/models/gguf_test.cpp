// Whole models, written to GGUF files and read back.

#include "models/decoder/gguf.h"

#include "base/files.h"
#include "formats/gguf_reader.h"
#include "formats/gguf_writer.h"
#include "models/decoder/network.h"
#include "models/whisper/network.h"
#include "support/decoder.h"
#include "support/speech.h"
#include "warploom/decoder.h"
#include "warploom/executable.h"
#include "warploom/gguf.h"
#include "warploom/tokenizer.h"
#include "warploom/whisper.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

Device uncached_cpu() { return Device("cpu", {.cache = {.limit_bytes = 0}}); }

Array logits_of(const Checkpoint& checkpoint, const std::string& family) {
  const Array ids = decoder_expected(family, "input_ids").to(DType::i32);
  const decoder::DecoderSource source = decoder::open_decoder_source(checkpoint);
  const DecoderNetwork network(DecoderConfig(source.config), source.weights);
  const Executable executable(network.logits(ids.shape()[0], ids.shape()[1]), uncached_cpu(),
                              {.precision = Precision::f32});
  return executable({{"input_ids", ids}}).at("logits");
}

Array encoded_by(const Checkpoint& checkpoint) {
  const Array features = whisper_expected("input_features");
  const WhisperNetwork network(WhisperConfig(checkpoint.config()), checkpoint.weights());
  const Executable executable(network.encoder(features.shape()[0], features.shape()[2]),
                              uncached_cpu(), {.precision = Precision::f32});
  return executable({{"input_features", features}}).at("last_hidden_state");
}

class GgufModels : public testing::Test {
 protected:
  Checkpoint saved(const Checkpoint& source, DType type) {
    const fs::path path = folder / (std::to_string(++files) + ".gguf");
    const auto hear = [this](std::string_view text) { warnings.emplace_back(text); };
    save_gguf(source, path, {.type = type, .reporter = {.on_warning = hear}});
    return Checkpoint(path);
  }

  /// A fixture, under one of the other configs among its expected results.
  Checkpoint variant(const std::string& family, const std::string& name) const {
    if (name == "logits") return Checkpoint(decoder_fixture(family));
    const fs::path copy = folder / (family + "-" + name);
    create_folder(copy);
    fs::copy(decoder_fixture(family) / "model.safetensors", copy);
    fs::copy(decoder_fixture(family) / "expected" / (name + ".json"), copy / "config.json");
    return Checkpoint(copy);
  }

  /// What opening the file says after one change to its metadata or to its tensors.
  std::string error_after(const std::function<void(formats::GgufContents&)>& change) {
    const Checkpoint original = saved(Checkpoint(decoder_fixture("qwen3")), DType::f32);
    formats::GgufContents contents{formats::copy_gguf_metadata(original.name())};
    for (const auto& [name, weight] : original.weights().store().weights) {
      contents.tensors.push_back({name, weight});
    }
    change(contents);
    formats::write_gguf(folder / "changed.gguf", contents);
    return error_of([&] { logits_of(Checkpoint(folder / "changed.gguf"), "qwen3"); });
  }

  TemporaryFolder folder;
  int files = 0;
  std::vector<std::string> warnings;
};

TEST_F(GgufModels, EveryFamilyKeepsTheLogitsOfTransformers) {
  const std::map<std::string, std::vector<std::string>> cases{
      {"llama", {"logits", "linear", "llama3", "yarn", "yarn_tuned"}},
      {"mistral", {"logits", "no_window"}},
      {"qwen2", {"logits", "window", "window_off"}},
      {"qwen3", {"logits"}},
      {"gemma3", {"logits", "capped"}},
      {"gemma3_multimodal", {"logits"}}};
  for (const auto& [family, names] : cases) {
    for (const std::string& name : names) {
      const Array expected = decoder_expected(family, name);
      const Checkpoint file = saved(variant(family, name), DType::bf16);
      EXPECT_LT(relative_error(logits_of(file, family), expected), 1e-4) << family << " " << name;
    }
  }
  EXPECT_THAT(warnings, AllOf(Contains(HasSubstr("a sliding window, which llama.cpp ignores")),
                              Contains(HasSubstr("has no tokenizer.json"))));
}

TEST_F(GgufModels, AQuantisedFileEqualsQuantisingAtLoad) {
  const Checkpoint source(decoder_fixture("chat"));
  for (const DType type : {DType::q8_0, DType::q4_0, DType::q4_k}) {
    const Array loaded = logits_of(source.quantised(type), "chat");
    EXPECT_GT(relative_error(loaded, logits_of(source, "chat")), 1e-3);
    EXPECT_LT(relative_error(logits_of(saved(source, type), "chat"), loaded), 1e-4);
  }
  const Checkpoint whisper(whisper_fixture());
  EXPECT_LT(relative_error(encoded_by(saved(whisper, DType::q8_0)),
                           encoded_by(whisper.quantised(DType::q8_0))),
            1e-4);
}

TEST_F(GgufModels, AGgufFileConvertsAsItsSourceDoes) {
  const Checkpoint source(decoder_fixture("chat"));
  EXPECT_TRUE(read_text_file(saved(saved(source, DType::f32), DType::q8_0).name()) ==
              read_text_file(saved(source, DType::q8_0).name()));
}

TEST_F(GgufModels, SamplingDefaultsAreWrittenAndRead) {
  const auto tokens_of = [](const Checkpoint& checkpoint, GenerateOptions options = {}) {
    options.max_tokens = 40;
    options.seed = 3;
    return Decoder(checkpoint, uncached_cpu()).complete("Hello", options).tokens;
  };
  const Checkpoint plain(decoder_fixture("chat"));
  EXPECT_EQ(tokens_of(saved(plain, DType::f32)), tokens_of(plain));

  fs::copy(decoder_fixture("chat"), folder / "chat");
  write_file(folder / "chat/generation_config.json",
             std::string(R"({"do_sample": true, "temperature": 1.5, "top_k": 20, "top_p": 0.875,
                             "min_p": 0.125, "repetition_penalty": 1.25})"));
  const auto wanted = tokens_of(plain, {.temperature = 1.5,
                                        .top_k = 20,
                                        .top_p = 0.875,
                                        .repetition_penalty = 1.25,
                                        .min_p = 0.125});
  EXPECT_NE(wanted, tokens_of(plain));
  const Checkpoint ours = saved(Checkpoint(folder / "chat"), DType::f32);
  EXPECT_EQ(tokens_of(ours), wanted);

  // As llama.cpp's converter leaves it, with no generation_config.json inside.
  formats::GgufContents contents;
  const formats::GgufMetadata metadata = formats::copy_gguf_metadata(ours.name());
  for (const auto& [key, value] : metadata.entries()) {
    if (!key.ends_with("generation_config.json")) contents.metadata.set(key, value);
  }
  const Weights weights = ours.weights();
  for (const auto& [name, weight] : weights.store().weights)
    contents.tensors.push_back({name, weight});
  formats::write_gguf(folder / "theirs.gguf", contents);
  const Checkpoint theirs(folder / "theirs.gguf");
  EXPECT_EQ(tokens_of(theirs), wanted);
  EXPECT_EQ(tokens_of(saved(theirs, DType::f32)), wanted);
  EXPECT_EQ(tokens_of(theirs, {.temperature = 0, .repetition_penalty = 1}), tokens_of(plain));
}

TEST_F(GgufModels, TiedEmbeddingsAreStoredOnce) {
  const Weights weights = saved(Checkpoint(decoder_fixture("qwen2")), DType::f16).weights();
  EXPECT_EQ(weights.type("token_embd.weight").dtype, DType::f16);
  EXPECT_EQ(weights.type("blk.1.attn_q.bias").dtype, DType::f32);
  EXPECT_FALSE(weights.contains("output.weight"));
}

TEST_F(GgufModels, RefusesWhatTheFormatCannotExpress) {
  EXPECT_THAT(error_of([&] { saved(variant("llama", "dynamic_long"), DType::f16); }),
              HasSubstr("the RoPE scaling 'dynamic'"));
  EXPECT_THAT(error_of([&] { saved(Checkpoint(whisper_fixture()), DType::fp8); }),
              HasSubstr("fp8 cannot be stored"));
}

TEST_F(GgufModels, RefusesWhatTheDecoderCannotRun) {
  const auto with = [&](const char* key, const formats::GgufValue& value) {
    return error_after([&](formats::GgufContents& file) { file.metadata.set(key, value); });
  };
  EXPECT_EQ(with("general.name", std::string("x")), "no error");
  EXPECT_THAT(with("general.architecture", std::string("mamba")), HasSubstr("'mamba'"));
  EXPECT_THAT(with("qwen3.expert_count", 8U), HasSubstr("qwen3.expert_count"));
  EXPECT_THAT(with("qwen3.rope.dimension_count", 4U), HasSubstr("rope.dimension_count"));
  EXPECT_THAT(with("qwen3.rope.scaling.type", std::string("longrope")), HasSubstr("'longrope'"));
  EXPECT_THAT(with("qwen3.attention.head_count", 0U), HasSubstr("must be from 1"));
  EXPECT_THAT(
      error_after([](formats::GgufContents& file) { file.tensors[0].name = "blk.0.ssm_a"; }),
      HasSubstr("\"blk.0.ssm_a\""));
}

// These files are never written again: every release must read them.
TEST_F(GgufModels, FilesOfFormatVersionOneStillOpen) {
  const fs::path frozen = source_path("tests/fixtures/gguf/version1");
  for (const std::string family : {"llama", "gemma3", "qwen2"}) {
    const Array expected = decoder_expected(family, "logits");
    const Checkpoint file(frozen / (family + "-bf16.gguf"));
    EXPECT_LT(relative_error(logits_of(file, family), expected), 1e-4) << family;
  }
  // Q8_0 has no search, so quantising the sources gives the same blocks in any release.
  const Checkpoint whisper(frozen / "whisper-q8_0.gguf"), chat(frozen / "chat-q8_0.gguf");
  const auto in_q8 = [](const fs::path& path) { return Checkpoint(path).quantised(DType::q8_0); };
  EXPECT_LT(relative_error(encoded_by(whisper), encoded_by(in_q8(whisper_fixture()))), 1e-4);
  EXPECT_LT(
      relative_error(logits_of(chat, "chat"), logits_of(in_q8(decoder_fixture("chat")), "chat")),
      1e-4);
  const char* text = "So, 12 fellows é\n";
  EXPECT_EQ(Tokenizer(whisper).encode(text), Tokenizer(Checkpoint(whisper_fixture())).encode(text));
  EXPECT_EQ(Tokenizer(chat).encode(text),
            Tokenizer(Checkpoint(decoder_fixture("chat"))).encode(text));
}

TEST_F(GgufModels, RealWhisperInQ8KeepsItsWords) {
  const std::optional<fs::path> speech = speech_file("jfk.wav");
  if (!speech) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
  if (const auto reason = real_whisper_unavailable()) GTEST_SKIP() << *reason;
  const Whisper whisper(saved(Checkpoint(real_whisper), DType::q8_0), uncached_cpu());
  AudioReader audio(*speech, Whisper::sample_rate);
  EXPECT_EQ(words_of(whisper.transcribe(audio).text), jfk_words);
}

}  // namespace
}  // namespace warploom::test
