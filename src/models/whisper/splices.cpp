#include "models/whisper/splices.h"

namespace warploom::whisper {

std::int64_t with_silences(std::span<const Splice> splices, std::int64_t position) {
  std::int64_t removed = 0;
  for (const Splice& splice : splices) removed += splice.at <= position ? splice.length : 0;
  return position + removed;
}

std::int64_t without_silences(std::span<const Splice> splices, std::int64_t position) {
  for (const Splice& splice : splices) {
    if (position < splice.at + splice.length) break;
    position -= splice.length;
  }
  return position;
}

std::vector<Splice> clip(const std::vector<Splice>& splices, const media::Span& part) {
  std::vector<Splice> inside;
  for (const auto& [at, length] : splices) {
    if (part.begin < at && at < part.end) inside.push_back({at - part.begin, length});
  }
  return inside;
}

}  // namespace warploom::whisper
