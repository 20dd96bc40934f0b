#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

/// The samples between two timestamps: two mel frames, or 20 ms.
constexpr std::int64_t samples_per_timestamp = 320;

/// In bytes of text a second.
constexpr double fastest_speech = 30;

/// The samples that the model hears at once.
inline std::int64_t window_size(const WhisperConfig& config) {
  return config.encoder.positions * samples_per_timestamp;
}

/// Part of a window's tokens. Its times are samples from the start of the window.
struct Cut {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::span<const TokenId> tokens;
};

struct Cuts {
  std::vector<Cut> segments;
  std::int64_t consumed = 0;  ///< Where the next window starts; always above zero.
};

/// Splits at the timestamps. No time is past `samples`, the length of the window's audio.
/// An unfinished last segment is left for the next window, unless it is the only one.
Cuts cut_segments(std::span<const TokenId> tokens, const Vocabulary& vocabulary,
                  std::int64_t samples);

}  // namespace warploom::whisper
