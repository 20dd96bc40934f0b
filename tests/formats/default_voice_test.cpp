// Where the voice detector "auto" comes from, with a mock of the hub.

#include <cmath>
#include <cstdlib>

#include "formats/hub_fixture.h"
#include "media/voice.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class DefaultVoice : public HubTest {
 protected:
  DefaultVoice() {
    environment.set("WARPLOOM_VAD", nullptr);
    reporter.on_warning = [&](std::string_view message) { warnings.emplace_back(message); };
  }

  /// The built-in detector takes beeps for speech, and Silero does not.
  bool is_builtin(const std::string& name = "auto") {
    std::vector<float> beeps(48000);
    for (std::size_t i = 0; i < beeps.size(); ++i)
      beeps[i] = i % 16000 < 8000 ? 0 : std::sin(static_cast<float>(i % 16) * 0.3927F) / 4;
    media::SpeechFinder finder(VoiceDetector(name, reporter), 0);
    finder.push(beeps);
    finder.finish();
    return !finder.speech().empty();
  }

  std::vector<std::string> warnings;
};

TEST_F(DefaultVoice, AFailedDownloadCostsOneRequestAWeek) {
  hub.answer(status(503));
  EXPECT_TRUE(is_builtin());
  EXPECT_TRUE(is_builtin());
  EXPECT_EQ(requests(), 1);
  EXPECT_THAT(warnings, IsEmpty());
  fs::last_write_time(home / "hub/.locks/warploom-silero-vad.failed",
                      fs::file_time_type::clock::now() - std::chrono::days(8));
  hub.answer(status(403), 2);
  EXPECT_TRUE(is_builtin());
  EXPECT_EQ(requests(), 2);
  EXPECT_TRUE(is_builtin("silero"));
  EXPECT_EQ(requests(), 3) << "asking for it tries at once";
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("built-in"), HasSubstr("403"))));
}

TEST_F(DefaultVoice, OfflineIsSilentAndANamedFileMustLoad) {
  environment.set("WARPLOOM_VAD", "builtin");
  EXPECT_TRUE(is_builtin());
  environment.set("WARPLOOM_VAD", "absent.onnx");
  EXPECT_THAT(error_of([&] { is_builtin(); }),
              AllOf(HasSubstr("WARPLOOM_VAD"), HasSubstr("absent.onnx")));
  EXPECT_TRUE(is_builtin("builtin"));
  environment.set("WARPLOOM_VAD", nullptr);
  environment.set("HF_HUB_OFFLINE", "1");
  EXPECT_TRUE(is_builtin());
  EXPECT_EQ(requests(), 0);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(DefaultVoice, ADamagedCopyIsReportedAndDoesNotStopTheWork) {
  small_files["model.onnx"] = "not a model";
  EXPECT_TRUE(is_builtin());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("built-in")));
}

TEST_F(DefaultVoice, SileroComesFromTheHubOnceOrFromAPath) {
  const char* path = std::getenv("WARPLOOM_TEST_SILERO");
  if (path == nullptr || !fs::exists(path))
    GTEST_SKIP() << "WARPLOOM_TEST_SILERO does not name a file";
  environment.set("WARPLOOM_VAD", path);
  EXPECT_FALSE(is_builtin());
  EXPECT_EQ(requests(), 0);
  environment.set("WARPLOOM_VAD", nullptr);
  small_files["model.onnx"] = read_text_file(path);
  EXPECT_FALSE(is_builtin());
  hub.stop();
  EXPECT_FALSE(is_builtin());
  EXPECT_THAT(warnings, IsEmpty());
}

}  // namespace
}  // namespace warploom::test
