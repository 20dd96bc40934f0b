#include "media/voice.h"

#include <algorithm>

namespace warploom::media {
namespace {

/// 160 ms: more than a click leaves, and less than a word.
constexpr std::int64_t least_frames = 5;
/// The closure of a plosive is not a pause.
constexpr std::int64_t longest_gap = 5 * voice_frame;

}  // namespace

SpeechFinder::SpeechFinder(const VoiceDetector& detector, std::int64_t origin)
    : judge_(detector.model_ ? detector.model_->make_judge() : make_energy_judge()),
      judged_(origin) {}

void SpeechFinder::push(std::span<const float> samples) {
  while (!samples.empty()) {
    const auto taken = samples.first(std::min(samples.size(), voice_frame - frame_.size()));
    frame_.insert(frame_.end(), taken.begin(), taken.end());
    samples = samples.subspan(taken.size());
    if (frame_.size() < voice_frame) break;
    judge_->hear(frame_, verdicts_);
    frame_.clear();
  }
  take_verdicts();
}

void SpeechFinder::finish() {
  judge_->finish(verdicts_);
  take_verdicts();
}

void SpeechFinder::take_verdicts() {
  for (const bool is_speech : verdicts_) {
    judged_ += voice_frame;
    if (!is_speech) {
      if (judged_ - run_.end > longest_gap) run_frames_ = 0;
      continue;
    }
    if (run_frames_++ == 0) run_.begin = judged_ - voice_frame;
    run_.end = judged_;
    if (run_frames_ < least_frames) continue;
    if (speech_.empty() || speech_.back().begin != run_.begin) speech_.push_back(run_);
    speech_.back() = run_;
  }
  verdicts_.clear();
}

std::int64_t SpeechFinder::settled() const {
  if (run_frames_ == 0) return judged_;
  return run_frames_ < least_frames ? run_.begin : run_.end;
}

void SpeechFinder::forget_before(std::int64_t position) {
  while (!speech_.empty() && speech_.front().end <= position) speech_.pop_front();
}

}  // namespace warploom::media
