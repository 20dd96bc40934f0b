#include "models/whisper/hallucinations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/whisper/segments.h"
#include "models/whisper/window_decoder.h"

namespace warploom::whisper {
namespace {

/// Speech rarely scores so high, and music rarely so low. Some models give every window 0.
constexpr double doubtful_no_speech_prob = 0.2;
/// The same, for text that has failed the usual checks.
constexpr double doubtful_if_untrusted = 0.02;

/// What the model makes up is short, unsure or repetitive.
constexpr std::size_t fluent_tokens = 32;
constexpr double fluent_logprob = -0.4;

/// The log-probabilities of some text, for the audio as it is and reversed.
struct Evidence {
  double forwards = 0, backwards = 0;
  int tokens = 0;

  void add(const Evidence& more) {
    forwards += more.forwards;
    backwards += more.backwards;
    tokens += more.tokens;
  }

  /// In odds, since a real "Thank you." is near certain and a made-up one merely likely. Speech
  /// gains several nats for each token, but little for one that it repeats.
  bool shows_speech() const {
    const auto log_odds = [](double x) { return x - std::log(std::max(-std::expm1(x), 0.01)); };
    return log_odds(forwards) - log_odds(backwards) > 1.5 + 0.4 * std::min(tokens, 30);
  }
};

/// Whether so much sound lasts far longer than the slowest speaker would need for the text.
bool is_sparse(double seconds, double bytes, bool is_alone) {
  return seconds > (is_alone ? 1 + bytes / 8 : 1.5 + bytes / 5);
}

}  // namespace

std::vector<bool> find_hallucinations(Listener& listener, const Seat& seat,
                                      const Frontend& frontend, const Window& window,
                                      const Reading& reading, std::vector<TokenId> prompt) {
  const std::vector<Cut> cuts =
      cut_segments(reading.tokens, frontend.vocabulary, reading.heard).segments;
  std::vector<bool> sparse(cuts.size()), made_up(cuts.size());
  bool has_voice = false;
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    const auto bytes = static_cast<double>(frontend.text_of(cuts[i].tokens).size());
    const Span span{cuts[i].start, cuts[i].end};
    const bool is_voiced = window.voice_in(span) > bytes / fastest_speech;
    has_voice = has_voice || is_voiced;
    sparse[i] = !is_voiced && is_sparse(window.sound_in(span), bytes, cuts.size() == 1);
  }
  const bool is_fluent = reading.temperature == 0 && reading.avg_logprob > fluent_logprob &&
                         reading.tokens.size() >= fluent_tokens && !reading.repetitive;
  const bool has_sparse = std::ranges::count(sparse, true) > 0;
  const bool is_odd = reading.trusted() ? reading.no_speech_prob > doubtful_no_speech_prob ||
                                              reading.temperature > 0
                                        : reading.no_speech_prob > doubtful_if_untrusted;
  const bool doubts_all = !has_voice && !is_fluent && (window.voice || is_odd || has_sparse);
  if (!doubts_all && !has_sparse) return made_up;

  // The other segments stay as they are, so that a suspect has the same context both times.
  std::vector<float> reversed(window.samples.begin(), window.samples.begin() + reading.heard);
  if (doubts_all) std::ranges::reverse(reversed);
  for (std::size_t i = 0; i < cuts.size() && !doubts_all; ++i) {
    const std::int64_t margin = window_size(frontend.config) / 60;
    const std::int64_t begin = std::max<std::int64_t>(cuts[i].start - margin, 0);
    const std::int64_t end = std::min(cuts[i].end + margin, reading.heard);
    if (sparse[i]) std::reverse(reversed.begin() + begin, reversed.begin() + end);
  }
  const Sound sound{reversed, seat.spare_window};
  listener.hear({&sound, 1});
  const std::size_t first = prompt.size();
  prompt.insert(prompt.end(), reading.tokens.begin(), reading.tokens.end());
  const std::vector<float> forwards = listener.score(seat.window, prompt);
  const std::vector<float> backwards = listener.score(seat.spare_window, prompt);

  Evidence all;
  for (std::size_t i = 0; i < cuts.size(); ++i) {
    Evidence evidence;
    for (const TokenId& token : cuts[i].tokens) {
      const std::size_t at = first + (&token - reading.tokens.data());
      if (token < frontend.vocabulary.end) evidence.add({forwards[at], backwards[at], 1});
    }
    made_up[i] = sparse[i] && !evidence.shows_speech();
    all.add(evidence);
  }
  if (doubts_all && !all.shows_speech()) made_up.assign(cuts.size(), true);
  return made_up;
}

}  // namespace warploom::whisper
