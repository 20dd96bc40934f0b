#include <cmath>

#include "models/whisper/tape.h"
#include "support/support.h"

namespace warploom::whisper {
namespace {

constexpr std::int64_t tape_second = 16000;

/// Two seconds of syllables at each of `starts`, in silence.
std::vector<float> recording(const std::vector<std::int64_t>& starts, std::int64_t seconds) {
  std::vector<float> samples(seconds * tape_second);
  for (const std::int64_t start : starts) {
    for (std::int64_t i = 0; i < 2 * tape_second; ++i) {
      const bool is_loud = i / 2400 % 2 == 0;
      samples[start * tape_second + i] =
          is_loud ? std::sin(0.2F * static_cast<float>(i + start)) : 0;
    }
  }
  return samples;
}

std::vector<Window> windows_of(const std::vector<float>& samples, bool in_lanes) {
  Tape tape(VoiceDetector(), 0,
            {.window = 30 * tape_second,
             .long_pause = 120 * tape_second,
             .spliced_pause = 5 * tape_second});
  std::vector<Window> windows;
  const auto drain = [&](Tape& from) {
    while (const std::optional<Window> window = from.next()) {
      windows.push_back(*window);
      from.consume(window->size());
    }
  };
  const auto take = [&] {
    if (!in_lanes) return drain(tape);
    while (std::optional<Tape> lane = tape.split_off(1)) drain(*lane);
  };
  for (std::size_t at = 0; at < samples.size(); at += tape_second) {
    tape.append(std::span(samples).subspan(at, tape_second));
    take();
  }
  tape.close();
  take();
  return windows;
}

TEST(WhisperTape, LongPausesAreCutOutAndEverySampleKeepsItsPlace) {
  std::vector<std::int64_t> starts(14);
  for (std::int64_t i = 0; i < std::ssize(starts); ++i) starts[i] = 3 + 8 * i + i * i / 8;
  const std::vector<float> samples = recording(starts, 140);
  const auto is_loud = [](float sample) { return sample != 0; };
  for (const bool in_lanes : {false, true}) {
    const std::vector<Window> windows = windows_of(samples, in_lanes);
    ASSERT_EQ(windows.size(), 2);
    EXPECT_EQ(windows[0].splices.size() + windows[1].splices.size(), starts.size() - 2)
        << "a window ends at a splice";
    std::int64_t loud = 0, misplaced = 0;
    for (const Window& window : windows) {
      loud += std::ranges::count_if(window.samples, is_loud);
      for (std::int64_t i = 0; i < window.size(); i += 7) {
        const std::int64_t position = window.position_of(i);
        misplaced += window.samples[i] != samples.at(position) || window.offset_of(position) != i;
      }
    }
    EXPECT_EQ(misplaced, 0);
    EXPECT_EQ(loud, std::ranges::count_if(samples, is_loud));
  }
}

TEST(WhisperTape, AShortPauseStaysAndAVeryLongOneEndsTheWindow) {
  const std::vector<Window> windows = windows_of(recording({1, 6, 140}, 150), false);
  ASSERT_EQ(windows.size(), 2);
  EXPECT_TRUE(windows[0].splices.empty());
  EXPECT_TRUE(windows[1].splices.empty());
  EXPECT_NEAR(windows[1].start, 139.6 * tape_second, 0.1 * tape_second);
}

}  // namespace
}  // namespace warploom::whisper
