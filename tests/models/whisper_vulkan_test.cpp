// The one test of a real model that a software Vulkan driver has time for.

#include "support/devices.h"
#include "support/speech.h"
#include "warploom/audio.h"
#include "warploom/checkpoint.h"
#include "warploom/whisper.h"

namespace warploom::test {
namespace {

TEST(RealWhisperOnVulkan, GivesTheWordsWithNoStepOnTheHost) {
  if (const auto reason = why_untested("vulkan")) GTEST_SKIP() << *reason;
  if (const auto reason = real_whisper_unavailable()) GTEST_SKIP() << *reason;
  const auto path = speech_file("jfk.wav");
  if (!path) GTEST_SKIP() << "WARPLOOM_TEST_AUDIO is not set";
  const Whisper model(Checkpoint(real_whisper), Device("vulkan", {.strict = true}));
  AudioReader audio(*path, Whisper::sample_rate);
  EXPECT_EQ(words_of(model.transcribe(audio, {.beam_size = 1}).text), jfk_words);
}

}  // namespace
}  // namespace warploom::test
