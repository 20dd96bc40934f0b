#include "models/whisper/window.h"

#include <algorithm>

namespace warploom::whisper {
namespace {

double seconds_in(const std::vector<Span>& spans, const Span& part) {
  std::int64_t total = 0;
  for (const Span& span : clip(spans, part)) total += span.end - span.begin;
  return static_cast<double>(total) / media::voice_rate;
}

}  // namespace

double Window::sound_in(const Span& part) const { return seconds_in(sound, part); }

double Window::voice_in(const Span& part) const { return voice ? seconds_in(*voice, part) : 0; }

std::vector<Span> clip(const std::vector<Span>& spans, const Span& part) {
  std::vector<Span> inside;
  for (const Span& span : spans) {
    const std::int64_t begin = std::max(span.begin, part.begin), end = std::min(span.end, part.end);
    if (begin < end) inside.push_back({begin - part.begin, end - part.begin});
  }
  return inside;
}

}  // namespace warploom::whisper
