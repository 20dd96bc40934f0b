#include "models/whisper/language_id.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "models/whisper/pauses.h"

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

/// Where language `first` gives way to `second`, within 3 s of `near`. A phrase may hold both.
std::int64_t find_change(Listener& listener, const Seat& seat, const Window& window,
                         std::int64_t near, std::size_t first, std::size_t second) {
  constexpr std::int64_t hop = media::voice_rate / 2;
  const std::int64_t begin = std::max(near - most_phrases / 2 * hop, near % hop);
  std::vector<Span> slices;
  for (std::int64_t at = begin; at + hop <= window.size() && slices.size() < most_phrases;
       at += hop) {
    slices.push_back({at - hop / 2, at + hop + hop / 2});
  }
  const std::span<const float> chances = listener.identify(seat.window, slices);
  const std::size_t languages = chances.size() / (slices.size() + 1);
  std::vector<double> odds(slices.size());
  for (std::size_t i = 0; i < odds.size(); ++i) {
    const std::span<const float> row = chances.subspan((i + 1) * languages);
    odds[i] = std::log((row[first] + 1e-30) / (row[second] + 1e-30));
  }
  // The step that fits the odds best.
  const double total = std::reduce(odds.begin(), odds.end()),
               count = static_cast<double>(odds.size());
  double before = 0, best_fit = 0;
  for (std::size_t i = 1; i < odds.size(); ++i) {
    before += odds[i - 1] - total / count;
    const double fit = before / std::sqrt(static_cast<double>(i * (odds.size() - i)));
    if (fit <= best_fit) continue;
    best_fit = fit;
    near = begin + static_cast<std::int64_t>(i) * hop;
  }
  const std::int64_t from = std::max(near - hop, hop), to = std::min(near + hop, window.size());
  if (to - from < hop / 2) return near;
  return from + best_pause(std::span(window.samples).subspan(from, to - from), hop / 4);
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
  LanguageHistory around = history;
  around.add(language, memory / 2);
  const std::size_t other =
      around.choose(listener.identify(seat.spare_window, {}), window.sound_in(*run));
  if (other == language) return {language, window.size()};
  if (run->begin == 0)
    return {other, find_change(listener, seat, window, run->end, other, language)};
  return {language, find_change(listener, seat, window, run->begin, language, other)};
}

}  // namespace warploom::whisper
