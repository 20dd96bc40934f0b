#pragma once

// Which language a window is in, and where it changes. Languages are indices into the vocabulary's.

#include <map>
#include <optional>
#include <span>

#include "models/whisper/listener.h"
#include "models/whisper/window.h"

namespace warploom::whisper {

/// The languages of the latest speech. They are the prior for the next, so that a recording in one
/// language stays in it.
class LanguageHistory {
 public:
  void add(std::size_t language, double seconds);

  /// From the model's chance of each language, for so much speech.
  std::size_t choose(std::span<const float> chances, double seconds) const;

 private:
  std::map<std::size_t, double> seconds_;
};

/// The samples from a window's start that are in one language.
struct LanguagePart {
  std::size_t language = 0;
  std::int64_t size = 0;
};

/// The listener must have heard `window` in the seat. Without `phrases`, it is taken as a whole.
LanguagePart identify_language(Listener& listener, const Seat& seat, const Window& window,
                               std::span<const Span> phrases, const LanguageHistory& history);

}  // namespace warploom::whisper
