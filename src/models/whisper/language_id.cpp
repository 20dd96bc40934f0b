#include "models/whisper/language_id.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace warploom::whisper {
namespace {

/// The odds for an established language. Another must be so much likelier to take its place.
constexpr double loyalty = 20;
/// A language that was not heard before needs this chance, whatever its rivals have.
constexpr float newcomer_chance = 0.6F;

/// In seconds of speech: what establishes a language, what makes the model's chances count in
/// full, and what it takes to forget.
constexpr double establishing = 5, convincing = 3, memory = 30;

/// The run of phrases that least suits `language`, if it is worth a closer look.
std::optional<Span> suspect_run(const Window& window, std::span<const Span> phrases,
                                std::span<const float> chances, std::size_t language) {
  const std::size_t languages = chances.size() / (phrases.size() + 1);
  const double usual = std::min(0.5F, 0.6F * chances[language] + 0.2F);
  double most_doubt = 0.25, doubt = 0;
  std::optional<Span> worst;
  for (std::size_t i = 0, first = 0; i < phrases.size(); ++i) {
    if (doubt <= 0) std::tie(first, doubt) = std::pair(i, 0.0);
    doubt += (usual - chances[(i + 1) * languages + language]) * window.sound_in(phrases[i]);
    if (doubt <= most_doubt) continue;
    most_doubt = doubt;
    worst = {phrases[first].begin, phrases[i].end};
  }
  return worst;
}

}  // namespace

void LanguageHistory::add(std::size_t language, double seconds) {
  for (auto& [each, heard] : seconds_) heard *= std::exp(-seconds / memory);
  seconds_[language] += seconds;
}

std::size_t LanguageHistory::choose(std::span<const float> chances, double seconds) const {
  std::size_t best = std::ranges::max_element(chances) - chances.begin();
  double total = establishing;
  for (const auto& [language, heard] : seconds_) total += heard;
  const auto score = [&](std::size_t language, double heard) {
    return std::min(seconds / convincing, 1.0) * std::log(chances[language] + 1e-30) +
           std::log1p(loyalty * heard / total);
  };
  double best_score = chances[best] >= newcomer_chance ? score(best, 0) : -1e30;
  for (const auto& [language, heard] : seconds_) {
    if (score(language, heard) <= best_score) continue;
    best = language;
    best_score = score(language, heard);
  }
  return best;
}

// The encoder keeps a phrase's language in that phrase's frames, so one pass of the decoder gives a
// hint for each. The hints are noisy; a suspect is heard by itself before the window is cut.
LanguagePart identify_language(Listener& listener, const Seat& seat, const Window& window,
                               std::span<const Span> phrases, const LanguageHistory& history) {
  const std::span<const float> chances = listener.identify(seat.window, phrases);
  const std::size_t language = history.choose(chances.first(chances.size() / (phrases.size() + 1)),
                                              window.sound_in({0, window.size()}));
  const std::optional<Span> run = suspect_run(window, phrases, chances, language);
  if (!run || run->end - run->begin == window.size()) return {language, window.size()};

  const Sound suspect{std::span(window.samples).subspan(run->begin, run->end - run->begin),
                      seat.spare_window};
  listener.hear({&suspect, 1});
  LanguageHistory around;
  around.add(language, memory);
  const std::size_t other =
      around.choose(listener.identify(seat.spare_window, {}), window.sound_in(*run));
  if (other == language) return {language, window.size()};
  return run->begin == 0 ? LanguagePart{other, run->end} : LanguagePart{language, run->begin};
}

}  // namespace warploom::whisper
