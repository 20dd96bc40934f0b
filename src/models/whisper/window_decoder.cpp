#include "models/whisper/window_decoder.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "media/script.h"
#include "models/whisper/hallucinations.h"
#include "models/whisper/segments.h"

namespace warploom::whisper {
namespace {

constexpr int fallback_beams = 5;

/// With only a few words to go on, the model is often sure and wrong.
bool is_short_window(std::int64_t samples, const WhisperConfig& config) {
  return 3 * samples < window_size(config);
}

/// Below a mean log-probability of -0.1 for the text, beams often find a better reading.
bool is_sure(const Reading& reading, const Vocabulary& vocabulary) {
  double excess = 0;
  for (std::size_t i = 0; i < reading.tokens.size(); ++i) {
    if (!vocabulary.is_timestamp(reading.tokens[i])) excess += reading.logprobs[i] + 0.1;
  }
  return excess >= 0;
}

double compression_ratio(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> compressed(size);
  const auto* bytes = reinterpret_cast<const Bytef*>(text.data());
  if (compress(compressed.data(), &size, bytes, text.size()) != Z_OK) {
    fail(ErrorKind::out_of_memory, "zlib cannot compress {} bytes of text", text.size());
  }
  return static_cast<double>(text.size()) / static_cast<double>(size);
}

/// The model answers music and other sounds with "..." and the like.
bool is_only_punctuation(std::string_view text) {
  return !text.empty() && std::ranges::none_of(media::to_characters(text), media::is_spoken);
}

std::u32string letters_of(std::string_view text) {
  std::u32string letters = media::to_characters(text);
  std::erase_if(letters, std::not_fn(media::is_spoken));
  return letters;
}

bool repeats_a_segment(const Reading& reading, const Frontend& frontend) {
  std::set<std::u32string> said;
  const Cuts cuts = cut_segments(reading.tokens, frontend.vocabulary, reading.heard);
  return std::ranges::any_of(cuts.segments, [&](const Cut& cut) {
    return !said.insert(letters_of(frontend.text_of(cut.tokens))).second;
  });
}

/// By the size of its text when compressed, to which a repeat adds little.
bool says_more(const Reading& first, const Reading& second, const Frontend& frontend) {
  const auto size = [&](const Reading& r) {
    return static_cast<double>(frontend.text_of(r.tokens).size()) / r.compression_ratio;
  };
  return size(first) > 1.1 * size(second);
}

/// The log of the chance that there is speech at all, shared among a reading's tokens. That hardly
/// touches a sentence, but outweighs the "Thank you." with which the model answers other sounds.
double doubt_per_token(const Reading& reading) {
  constexpr double least_chance = 0.05;
  return std::log(std::max(1 - reading.no_speech_prob, least_chance)) /
         static_cast<double>(reading.tokens.size() + 1);
}

/// People repeat themselves too. A loop runs on to the token limit, or stops anywhere; real repeats
/// end by themselves, and come out at the same length when the window is read again.
bool repeats_alike(const Reading& first, const Reading& second) {
  const auto plausible = [](const Reading& r) { return r.repetitive && r.likely && r.ended; };
  const std::int64_t difference = std::ssize(first.tokens) - std::ssize(second.tokens);
  return plausible(first) && plausible(second) &&
         std::abs(difference) * 5 <= std::ssize(first.tokens);
}

/// Whether the text only says again how the earlier text ended. Such a loop spans windows, so no
/// single one looks repetitive.
bool echoes(const std::vector<TokenId>& text, const std::vector<TokenId>& earlier) {
  return !text.empty() && text.size() <= earlier.size() &&
         std::equal(text.rbegin(), text.rend(), earlier.rbegin());
}

/// If the tokens end in three or more rounds of a loop, how many lead up to the second round.
std::size_t length_before_loop(std::span<const TokenId> tokens, const Vocabulary& v) {
  const auto alike = [&](TokenId a, TokenId b) {
    return a == b || (v.is_timestamp(a) && v.is_timestamp(b));
  };
  std::size_t shortest = tokens.size();
  for (std::size_t period = 1; 3 * period <= tokens.size(); ++period) {
    std::size_t kept = tokens.size();
    while (kept > period && alike(tokens[kept - 1], tokens[kept - 1 - period])) --kept;
    if (tokens.size() - kept >= 2 * period) shortest = std::min(shortest, kept);
  }
  return shortest;
}

}  // namespace

WindowDecoder::WindowDecoder(const Frontend& frontend, const TranscribeOptions& options,
                             WindowRequest request)
    : frontend_(frontend),
      vocabulary_(frontend.vocabulary),
      options_(options),
      request_(std::move(request)),
      heard_(request_.window.size()),
      random_(request_.seed),
      beams_(request_.follows_doubt && !is_short_window(heard_, frontend.config)
                 ? most_beams()
                 : std::max(options.beam_size, 1)) {}

// Beams tend to pad a single word, as they rank by the mean.
bool WindowDecoder::deserves_beams(const Reading& greedy) const {
  const bool is_one_word = 30 * heard_ < window_size(frontend_.config);
  return !is_one_word && (!greedy.sure || is_short_window(heard_, frontend_.config));
}

// The model may take words later in the window for the end of its prompt, and start after them. It
// then fills the time that is left with what it has said.
bool WindowDecoder::may_have_skipped(const Reading& reading) const {
  return reading.trusted() && !request_.previous.empty() && options_.temperatures.size() > 1 &&
         std::isfinite(options_.max_compression_ratio) && repeats_a_segment(reading, frontend_);
}

int WindowDecoder::most_beams() const {
  return may_widen() ? fallback_beams : std::max(options_.beam_size, 1);
}

void WindowDecoder::begin(Listener& listener, const Seat& seat) {
  seat_ = seat;
  sequences_.resize(most_beams(),
                    {.limit = frontend_.config.decoder.positions, .source = seat.window});
  answers_.resize(sequences_.size());
  choices_.resize(sequences_.size());
  for (std::size_t i = 0; i < sequences_.size(); ++i) {
    sequences_[i].tokens.reserve(sequences_[i].limit);
    answers_[i].text.reserve(sequences_[i].limit);
  }
  if (request_.language.empty()) detect_language(listener);
  begin_attempt();
}

void WindowDecoder::detect_language(Listener& listener) {
  const LanguagePart part =
      identify_language(listener, seat_, request_.window, request_.phrases, request_.history);
  request_.language = vocabulary_.languages[part.language].code;
  // The model would go on in the language of its prompt.
  if (!request_.previous_language.empty() && request_.previous_language != request_.language) {
    request_.previous.clear();
  }
  if (part.size == heard_) return;
  heard_ = part.size;
  const Sound sound{samples(), seat_.window};
  listener.hear({&sound, 1});
}

std::vector<TokenId> WindowDecoder::task_prompt(bool with_timestamps) const {
  return vocabulary_.task_prompt(request_.language, *options_.task, with_timestamps);
}

std::vector<TokenId> WindowDecoder::make_prompt() const {
  const std::int64_t positions = frontend_.config.decoder.positions;
  // The model was trained with at most half of its positions before the start token.
  const std::int64_t kept = std::clamp<std::int64_t>(
      positions / 2 - 1 - std::ssize(request_.hotwords), 0, std::ssize(request_.previous));
  std::vector<TokenId> prompt = request_.hotwords;
  prompt.insert(prompt.end(), request_.previous.end() - kept, request_.previous.end());
  if (!vocabulary_.previous) prompt.clear();
  if (!prompt.empty()) prompt.insert(prompt.begin(), vocabulary_.previous.value_or(0));
  const auto task = task_prompt(options_.timestamps);
  prompt.insert(prompt.end(), task.begin(), task.end());
  if (std::ssize(prompt) >= positions) {
    reject("the model's {} positions leave no room after a prompt of {}", positions, prompt.size());
  }
  return prompt;
}

// The prompt runs as far as the start token first, for the chance that there is no speech.
void WindowDecoder::begin_attempt() {
  const std::vector<TokenId> prompt = make_prompt();
  const auto task = std::ranges::find(prompt, vocabulary_.start) + 1;
  for (generate::Sequence& sequence : sequences_)
    sequence.restarts = true, sequence.is_waiting = sequence.runs_ahead = false;
  sequences_.front().tokens.assign(prompt.begin(), task);
  sequences_.front().is_waiting = is_opening_ = true;
  task_.assign(task, prompt.end());
  const std::int64_t room = frontend_.config.decoder.positions - std::ssize(prompt);
  settings_ = {.max_tokens = static_cast<int>(std::min(room, frontend_.max_tokens)),
               .timestamps = options_.timestamps,
               .beams = temperature() == 0 ? beams_ : 1,
               .last_of_prompt = prompt.back(),
               .distinct_texts = may_widen()};
  search_ = make_search(vocabulary_, settings_);
}

Question WindowDecoder::question_for(const generate::Row& row) {
  const bool chooses = task_.empty();
  return {.row = &row,
          .rules = &search_->beams()[row.sequence - sequences_.data()].rules,
          .beams = chooses ? settings_.beams : 1,
          .opens = is_opening_,
          .temperature = chooses ? static_cast<float>(temperature()) : 0,
          .random = &random_};
}

void WindowDecoder::take(Listener& listener, generate::Sequence& sequence, const Choices& choices) {
  if (std::exchange(is_opening_, false)) {
    require_finite(choices.log_total_of_all);
    no_speech_prob_ =
        vocabulary_.no_speech ? std::exp(choices.no_speech_logit - choices.log_total_of_all) : 0;
  }
  if (!task_.empty()) {
    sequence.tokens.insert(sequence.tokens.end(), task_.begin(), task_.end());
    return task_.clear();
  }
  const std::size_t beam = &sequence - sequences_.data();
  Answer& answer = answers_[beam];
  answer.tokens.assign(choices.tokens.begin(), choices.tokens.end());
  answer.logits.assign(choices.logits.begin(), choices.logits.end());
  choices_[beam] = {answer.tokens, answer.logits, choices.log_total, choices.log_total_of_all};
  sequence.is_waiting = false;
  if (std::ranges::any_of(sequences_, &generate::Sequence::is_waiting)) return;

  search_->advance(std::span(choices_).first(search_->beams().size()));
  if (!search_->beams().empty()) return follow_beams();
  if (settle(assess(search_->best()))) return finish(listener);
  begin_attempt();
}

void WindowDecoder::follow_beams() {
  const std::span<const Beam> beams = search_->beams();
  for (std::size_t i = 0; i < beams.size(); ++i)
    answers_[i].text = sequences_[beams[i].parent].tokens;
  for (std::size_t i = 0; i < beams.size(); ++i) {
    generate::Sequence& sequence = sequences_[i];
    std::swap(sequence.tokens, answers_[i].text);
    sequence.tokens.push_back(beams[i].token);
    sequence.parent = beams[i].parent;
    sequence.is_waiting = true;
    sequence.runs_ahead = settings_.beams == 1;
  }
}

void WindowDecoder::run_out_of_room() {
  fail(ErrorKind::out_of_memory, "there is no memory left for the text of a window");
}

Reading WindowDecoder::assess(const Hypothesis& hypothesis) const {
  Reading r{.tokens = hypothesis.tokens,
            .logprobs = hypothesis.logprobs,
            .language = request_.language,
            .heard = heard_,
            .avg_logprob = hypothesis.logprob / static_cast<double>(hypothesis.tokens.size() + 1),
            .no_speech_prob = no_speech_prob_,
            .temperature = temperature(),
            .compression_ratio = compression_ratio(frontend_.text_of(hypothesis.tokens))};
  r.ended = std::ssize(r.tokens) < settings_.max_tokens;
  r.sure = is_sure(r, vocabulary_);
  r.likely = r.avg_logprob >= options_.min_logprob;
  r.repetitive = r.compression_ratio > options_.max_compression_ratio;
  r.silent = r.no_speech_prob > options_.no_speech_threshold &&
             r.avg_logprob + doubt_per_token(r) < options_.min_logprob;
  return r;
}

/// Keeps the better reading, and returns whether it is final.
bool WindowDecoder::settle(Reading reading) {
  if (reading.trusted() && std::isfinite(options_.max_compression_ratio) &&
      echoes(vocabulary_.text_tokens(reading.tokens), vocabulary_.text_tokens(request_.previous))) {
    request_.previous.clear();
    return false;
  }
  if (temperature() == 0 && beams_ < most_beams() && !reading.silent && deserves_beams(reading)) {
    beams_ = most_beams();
    if (reading.trusted()) greedy_ = std::move(reading);
    return false;
  }
  // Unless beams change a word, the result stays that of the reference's greedy search.
  if (std::optional<Reading> greedy = std::exchange(greedy_, std::nullopt)) {
    if (letters_of(frontend_.text_of(greedy->tokens)) ==
        letters_of(frontend_.text_of(reading.tokens)))
      reading = std::move(*greedy);
  }
  if (std::optional<Reading> prompted = std::exchange(prompted_, std::nullopt)) {
    if (!reading.trusted() || !says_more(reading, *prompted, frontend_))
      reading = std::move(*prompted);
  } else if (may_have_skipped(reading)) {
    prompted_ = std::move(reading);
    request_.previous.clear();
    return false;
  }
  const bool accepted = reading.trusted() || reading.silent;
  if (!accepted && attempt_ > 0 && repeats_alike(best_, reading)) return true;
  // Earlier text is the usual cause of a loop.
  if (reading.repetitive) request_.previous.clear();
  // A loop is likely under the model, so any reading without one is better.
  const auto merit = [](const Reading& r) { return std::pair(!r.repetitive, r.avg_logprob); };
  if (accepted || attempt_ == 0 || merit(reading) > merit(best_)) best_ = std::move(reading);
  return accepted || ++attempt_ == options_.temperatures.size();
}

void WindowDecoder::finish(Listener& listener) {
  is_done_ = true;
  if (best_.repetitive && !best_.ended) {
    best_.tokens.resize(length_before_loop(best_.tokens, vocabulary_));
  }
  if (is_only_punctuation(frontend_.text_of(best_.tokens))) best_.silent = true;
  const std::vector<TokenId> text = vocabulary_.text_tokens(best_.tokens);
  if (options_.voice && options_.no_speech_threshold < 1 && !best_.silent && !text.empty()) {
    best_.made_up = find_hallucinations(listener, seat_, frontend_, request_.window, best_,
                                        task_prompt(options_.timestamps));
    best_.silent = std::ranges::count(best_.made_up, false) == 0;
  }
  // Only the times of its words show on which side of a splice they were said.
  const bool needs_words = options_.word_timestamps || !request_.window.splices.empty();
  if (!needs_words || best_.silent || text.empty()) return;
  std::vector<TokenId> tokens = task_prompt(false);
  best_.first_text_row = std::ssize(tokens) - 1;
  tokens.insert(tokens.end(), text.begin(), text.end());
  if (std::ssize(tokens) < frontend_.config.decoder.positions) tokens.push_back(vocabulary_.end);
  best_.attention =
      listener.align(seat_.window, tokens, ceil_div(std::ssize(samples()), samples_per_timestamp));
}

}  // namespace warploom::whisper
