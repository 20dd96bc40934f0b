#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "media/voice.h"

namespace warploom::whisper {

/// A place where a silence was cut out. Lists of them are in order.
struct Splice {
  std::int64_t at = 0;      ///< The first sample after it, among those that are left.
  std::int64_t length = 0;  ///< Of what was cut out.
};

/// Where a sample was before the silences were cut out, and the reverse for one that is left.
std::int64_t with_silences(std::span<const Splice> splices, std::int64_t position);
std::int64_t without_silences(std::span<const Splice> splices, std::int64_t position);

/// The splices inside `part`, counted from its beginning.
std::vector<Splice> clip(const std::vector<Splice>& splices, const media::Span& part);

}  // namespace warploom::whisper
