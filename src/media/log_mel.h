#pragma once

#include "warploom/audio.h"
#include "warploom/graph.h"

namespace warploom::media {

/// LogMel as ops, to be compiled at f32 precision: samples [batch, frames * hop] give
/// [batch, bins, frames].
Tensor log_mel(const Tensor& samples, const LogMelOptions& options);

}  // namespace warploom::media
