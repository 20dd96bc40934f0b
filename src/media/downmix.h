#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "media/decoder.h"

namespace warploom::media {

/// Mixes interleaved channels into one, block by block, so that speech stays clear.
///
/// The channels are averaged. But films and broadcasts keep their dialogue in the centre, so while
/// that sounds, the others are turned down. And where channels cancel, as when one wire of a stereo
/// pair is reversed, one of them is taken.
class Downmix {
 public:
  explicit Downmix(const AudioLayout& layout) : layout_(layout) {}

  /// Returns whether it saved audible sound from cancelling.
  bool operator()(std::span<const float> samples, std::span<float> mono);

 private:
  std::vector<double> weights_for(const std::vector<double>& energies, std::int64_t frames);

  AudioLayout layout_;
  std::vector<double> weights_;  ///< At the end of the last block.
  std::int64_t hold_ = 0;        ///< For how many more frames the centre leads.
};

}  // namespace warploom::media
