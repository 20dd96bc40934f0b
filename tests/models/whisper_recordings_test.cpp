// Music and changes of language, with real weights and Debian's Asterisk recordings; and the
// language and task that a checkpoint asks for.

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "base/files.h"
#include "models/whisper/frontend.h"
#include "models/whisper/pauses.h"
#include "support/speech.h"
#include "warploom/whisper.h"

namespace warploom::whisper {
namespace {

namespace fs = std::filesystem;
using test::error_of;
using test::words_of;
using testing::HasSubstr;

using Samples = std::vector<float>;
constexpr std::int64_t second = Whisper::sample_rate;

Samples read(const fs::path& path) { return AudioReader(path, second).read_all(); }

Samples operator+(Samples front, const Samples& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

class HardRecording : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!fs::exists(asterisk / "moh") || !fs::exists(asterisk / "sounds/fr_CA_f_June")) {
      GTEST_SKIP() << "asterisk-moh-opsound-wav or asterisk-core-sounds-fr-wav is not installed";
    }
    const auto path = test::speech_file("jfk.wav");
    if (!path) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
    if (const auto reason = test::hub_model_unavailable(model)) GTEST_SKIP() << *reason;
    jfk = read(*path);
    if (GetParam() == "builtin") return;
    const char* silero = std::getenv("WARPLOOM_TEST_SILERO");
    if (silero == nullptr || !fs::exists(silero)) GTEST_SKIP() << "there is no file of Silero";
    options.voice = VoiceDetector(silero);
  }

  Samples music(const char* track, std::int64_t start, std::int64_t size) const {
    const Samples all = read(asterisk / "moh" / track);
    return {all.begin() + start, all.begin() + start + size};
  }

  Samples french() const {
    return read(asterisk / "sounds/fr_CA_f_June/agent-pass.wav") +
           read(asterisk / "sounds/fr_CA_f_June/agent-newlocation.wav");
  }

  Transcript transcribe(Samples samples) const {
    AudioReader audio(std::move(samples), second, second);
    return Whisper(Checkpoint(model), Device("cpu")).transcribe(audio, options);
  }

  static std::string text_in(const Transcript& transcript, std::string_view language) {
    std::string text;
    for (const Segment& segment : transcript.segments) {
      if (segment.language == language) text += segment.text;
    }
    return words_of(text);
  }

  const std::string model = "openai/whisper-base";
  const fs::path asterisk = "/usr/share/asterisk";
  Samples jfk;
  TranscribeOptions options;
};
INSTANTIATE_TEST_SUITE_P(With, HardRecording, testing::Values("builtin", "silero"),
                         [](const auto& tested) { return tested.param; });

TEST_P(HardRecording, MusicAloneGivesNoText) {
  EXPECT_EQ(transcribe(music("macroform-cold_day.wav", 30 * second, 40 * second)).text, "");
}

TEST_P(HardRecording, SpeechUnderLouderMusicIsAllThere) {
  const Samples backing = music("macroform-robot_dity.wav", 30 * second, std::ssize(jfk));
  const auto power = [](const Samples& x) {
    return std::inner_product(x.begin(), x.end(), x.begin(), 0.F);
  };
  const float gain = std::sqrt(2 * power(jfk) / power(backing));
  for (std::size_t i = 0; i < jfk.size(); ++i) jfk[i] = (jfk[i] + gain * backing[i]) / 2;
  EXPECT_THAT(words_of(transcribe(jfk).text),
              testing::MatchesRegex("and so my fellow .* ask what you can do for your country"));
}

TEST_P(HardRecording, EachPartOfAWindowIsInItsOwnLanguage) {
  const Transcript transcript = transcribe(jfk + french());
  EXPECT_EQ(text_in(transcript, "en"), test::jfk_words);
  EXPECT_THAT(text_in(transcript, "fr"), HasSubstr("votre mot de passe"));
}

TEST_P(HardRecording, AnOpeningWordDoesNotDecideTheLanguage) {
  jfk.resize(second * 12 / 5);
  const Transcript transcript = transcribe(jfk + Samples(6 * second) + french());
  EXPECT_EQ(transcript.language, "fr");
  EXPECT_THAT(text_in(transcript, "fr"), HasSubstr("votre mot de passe"));
}

TEST(WhisperPauses, AWordLiesAfterAPauseUnlessNothingFollowsThat) {
  const Samples loud(second / 5, 0.1F), samples = loud + Samples(second) + loud;
  const Span after = without_pause(samples, {second / 10, second * 13 / 10});
  EXPECT_NEAR(after.begin, second * 1.2, second * 0.05);
  EXPECT_EQ(after.end, second * 13 / 10);
  EXPECT_NEAR(without_pause(samples, {0, second}).end, second * 0.2, second * 0.05);
}

class WhisperDefaults : public testing::Test {
 protected:
  Vocabulary with(const std::string& generation) const {
    return read_vocabulary(tokenizer, checkpoint.config(), Config::parse(generation));
  }

  std::string forcing(std::string_view language, std::string_view more = "") const {
    return fmt::format(R"({{"forced_decoder_ids": [[1, {}], [2, {}]]{}}})", language,
                       tokenizer.id("<|translate|>"), more);
  }

  const Checkpoint checkpoint{test::whisper_fixture()};
  const Tokenizer tokenizer{checkpoint};
  const std::string german = std::to_string(tokenizer.id("<|de|>"));
};

TEST_F(WhisperDefaults, ComeFromTheGenerationConfigAsInTransformers) {
  EXPECT_EQ(with(forcing(german)).default_language, "de");
  EXPECT_EQ(with(forcing("null")).default_language, "");
  EXPECT_EQ(with(forcing("null")).default_task, WhisperTask::translate);
  EXPECT_EQ(with(R"({"task": "translate"})").default_task, WhisperTask::translate);
  const Vocabulary newer = with(forcing(german, R"(, "language": "french")"));
  EXPECT_EQ(newer.language_code(newer.default_language), "fr");
  EXPECT_EQ(newer.default_task, WhisperTask::transcribe);
  EXPECT_THAT(error_of([&] { with(R"({"task": "sing"})"); }), HasSubstr("sing"));
}

TEST_F(WhisperDefaults, ALanguageMayHaveARegion) {
  EXPECT_EQ(with("{}").language_code("en-US"), "en");
  EXPECT_EQ(with("{}").language_code("DE_at"), "de");
}

TEST_F(WhisperDefaults, AModelWithACutDecoderRefusesToTranslate) {
  std::string config = read_text_file(test::whisper_fixture() / "config.json");
  const std::string key = "\"encoder_layers\": ";
  config.insert(config.find(key) + key.size(), "3");
  const Vocabulary turbo = read_vocabulary(tokenizer, Config::parse(config), Config());
  EXPECT_THAT(error_of([&] { turbo.check_task("de", WhisperTask::translate); }),
              HasSubstr("openai/whisper-large-v3"));
  EXPECT_NO_THROW(turbo.check_task("en", WhisperTask::translate));
  EXPECT_NO_THROW(with("{}").check_task("de", WhisperTask::translate));
}

}  // namespace
}  // namespace warploom::whisper
