#pragma once

#include <span>

namespace warploom::media {

/// Averages the interleaved channels of `samples` into `mono`. Where they cancel, as when one wire
/// of a stereo pair is reversed, it takes one channel instead. Returns whether that saved audible
/// sound.
bool downmix(std::span<const float> samples, int channels, std::span<float> mono);

}  // namespace warploom::media
