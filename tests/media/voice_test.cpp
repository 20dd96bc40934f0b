#include "media/voice.h"

#include <cmath>
#include <cstdlib>

#include "support/support.h"

namespace warploom::media {
namespace {

using testing::IsEmpty;

constexpr std::int64_t second = voice_rate;

std::vector<float> noise(std::int64_t seconds, float level) {
  const Array array = test::random_floats({seconds * second}, 1, level);
  return {array.values<float>().begin(), array.values<float>().end()};
}

class Voice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "builtin") return;
    const char* path = std::getenv("WARPLOOM_TEST_SILERO");
    if (path == nullptr || !std::filesystem::exists(path)) {
      GTEST_SKIP() << "WARPLOOM_TEST_SILERO does not name a file";
    }
    detector = VoiceDetector(path);
  }

  std::deque<Span> find(std::span<const float> samples, std::size_t block = 1000) const {
    SpeechFinder finder(detector, 0);
    for (std::size_t at = 0; at < samples.size(); at += block) {
      const std::int64_t settled = finder.settled();
      const std::size_t known = finder.speech().size();
      finder.push(samples.subspan(at, std::min(block, samples.size() - at)));
      EXPECT_GE(finder.speech().size() > known ? finder.speech()[known].begin : settled, settled);
    }
    finder.finish();
    return finder.speech();
  }

  VoiceDetector detector;
};
INSTANTIATE_TEST_SUITE_P(With, Voice, testing::Values("builtin", "silero"),
                         [](const auto& tested) { return tested.param; });

TEST_P(Voice, SilenceNoiseHumStepsAndClicksAreNotSpeech) {
  for (const float level : {0.0F, 1e-5F, 1e-3F, 0.3F})
    EXPECT_THAT(find(noise(20, level)), IsEmpty());
  std::vector<float> samples = noise(20, 0.1F);
  for (std::size_t i = 1; i < samples.size(); ++i)
    samples[i] = samples[i] / 9 + 0.98F * samples[i - 1];
  EXPECT_THAT(find(samples), IsEmpty()) << "rumble";
  std::fill_n(samples.begin(), 1000, 0);
  std::fill_n(samples.begin() + 5 * second, 5 * second, 0);
  samples[7 * second] = 1;
  EXPECT_THAT(find(samples), IsEmpty()) << "steps and a click";
  for (std::size_t i = 0; i < samples.size(); ++i)
    samples[i] = std::sin(static_cast<float>(i % 320) * 0.019635F) / 4;
  EXPECT_THAT(find(samples), IsEmpty()) << "hum";
}

TEST_P(Voice, SpeechIsFoundWhenItIsQuietAndWhenItIsInNoise) {
  const std::vector<float> speech =
      AudioReader(test::source_path("samples/hello.flac"), voice_rate).read_all();
  const std::int64_t end = 5 * second + 71 * second / 10;  // Silence follows the last word.
  for (const auto& [gain, level] :
       {std::pair(1.0F, 0.0F), {0.03F, 1e-5F}, {0.001F, 1e-6F}, {1.0F, 0.05F}}) {
    std::vector<float> samples = noise(end / second + 5, level);
    for (std::size_t i = 0; i < speech.size(); ++i) samples[5 * second + i] += gain * speech[i];
    const std::deque<Span> spans = find(samples);
    ASSERT_FALSE(spans.empty());
    EXPECT_LT(std::abs(spans.front().begin - 5 * second), second / 2);
    EXPECT_LT(std::abs(spans.back().end - end), second / 2);
    std::int64_t total = 0;
    for (const Span& span : spans) total += span.end - span.begin;
    EXPECT_GT(total, std::ssize(speech) * 2 / 3);
    EXPECT_EQ(find(samples, 77777).back().end, spans.back().end);
  }
}

}  // namespace
}  // namespace warploom::media
