#pragma once

// Finding speech in a stream of samples at 16 kHz.

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "warploom/audio.h"

namespace warploom::media {

constexpr int voice_rate = 16000;
constexpr std::int64_t voice_frame = 512;

/// Says of each frame of one recording whether it is speech. Its verdicts may lag the frames.
class FrameJudge {
 public:
  virtual ~FrameJudge() = default;

  virtual void hear(std::span<const float> frame, std::vector<bool>& verdicts) = 0;

  /// Appends the verdicts that it still owes.
  virtual void finish(std::vector<bool>& /*verdicts*/) {}
};

class VoiceModel {
 public:
  virtual ~VoiceModel() = default;

  virtual std::unique_ptr<FrameJudge> make_judge() const = 0;
};

std::unique_ptr<FrameJudge> make_energy_judge();

/// In samples.
struct Span {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Joins frames into stretches of speech, and leaves out those too short for a word.
class SpeechFinder {
 public:
  /// `origin` is the position of the first sample.
  SpeechFinder(const VoiceDetector& detector, std::int64_t origin);

  /// Whether the detector tells speech from other sounds, and not only from silence and noise.
  static bool knows_voices(const VoiceDetector& detector) { return detector.model_ != nullptr; }

  void push(std::span<const float> samples);
  void finish();

  /// In order. The last may still grow.
  const std::deque<Span>& speech() const { return speech_; }

  /// No speech will be found before this position that is not in `speech` already.
  std::int64_t settled() const;

  void forget_before(std::int64_t position);

 private:
  void take_verdicts();

  std::unique_ptr<FrameJudge> judge_;
  std::vector<float> frame_;
  std::vector<bool> verdicts_;
  std::int64_t judged_;
  std::deque<Span> speech_;
  Span run_;  ///< The latest frames of speech, with only short gaps between them.
  std::int64_t run_frames_ = 0;
};

}  // namespace warploom::media
