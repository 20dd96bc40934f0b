#pragma once

#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>

#include "models/whisper/frontend.h"
#include "models/whisper/language_id.h"
#include "models/whisper/search.h"

namespace warploom::whisper {

/// The outcome of decoding one window.
struct Reading {
  std::vector<TokenId> tokens;
  std::vector<float> logprobs;
  std::string language;
  std::int64_t heard = 0;  ///< Fewer samples than the window has, if its language changes there.
  double avg_logprob = 0;
  double no_speech_prob = 0;
  double temperature = 0;
  double compression_ratio = 0;

  bool ended = false;  ///< By the model's choice, and not at the token limit.
  bool sure = false;   ///< Beams would hardly find a better one.
  bool likely = false;
  bool repetitive = false;
  bool silent = false;
  std::vector<bool> made_up;  ///< By segment; empty if none is.

  /// For word timestamps; see Listener::align. From `first_text_row` on, each row looks at the next
  /// text token, and one more at the end.
  Array attention;
  std::int64_t first_text_row = 0;

  bool trusted() const { return likely && !repetitive; }
};

struct WindowRequest {
  const Window& window;
  std::string language;  ///< Empty to detect it, with the next two.
  LanguageHistory history;
  std::vector<Span> phrases;

  std::vector<TokenId> hotwords;
  std::vector<TokenId> previous;  ///< Earlier text, of which the latest part is shown to the model.
  std::string previous_language;  ///< If it has one, it is shown only to a window in that language.
  std::uint64_t seed = 0;
  bool follows_doubt = false;  ///< The last reading was not sure, so this one will hardly be.
};

/// Decodes one window, a step at a time, so that many can share the steps. It raises the
/// temperature until a reading is trusted, silent or confirmed, and else gives the best.
class WindowDecoder final : public generate::Job {
 public:
  /// The references, and the window, must outlive it. `options` must have a task.
  WindowDecoder(const Frontend& frontend, const TranscribeOptions& options, WindowRequest request);

  std::span<const float> samples() const {
    return std::span(request_.window.samples).first(heard_);
  }

  /// The listener must have heard the window.
  void begin(Listener& listener, const Seat& seat);

  /// For a row of one of its sequences, whose choices then go to `take`. Its beams need not all be
  /// in one step.
  Question question_for(const generate::Row& row);
  void take(Listener& listener, generate::Sequence& sequence, const Choices& choices);

  std::span<generate::Sequence> sequences() override { return sequences_; }
  bool is_done() const override { return is_done_; }
  void run_out_of_room() override;

  const Reading& reading() const { return best_; }

 private:
  /// A beam's choices, kept until the others have theirs.
  struct Answer {
    std::vector<TokenId> tokens;
    std::vector<float> logits;
    std::vector<TokenId> text;  ///< Room for the tokens of its next sequence.
  };

  int most_beams() const;
  double temperature() const { return options_.temperatures[attempt_]; }
  bool may_widen() const { return options_.beam_size == 0 && options_.temperatures.size() > 1; }
  bool deserves_beams(const Reading& greedy) const;
  bool may_have_skipped(const Reading& reading) const;
  void detect_language(Listener& listener);
  std::vector<TokenId> task_prompt(bool with_timestamps) const;
  std::vector<TokenId> make_prompt() const;
  void begin_attempt();
  void follow_beams();
  Reading assess(const Hypothesis& hypothesis) const;
  bool settle(Reading reading);
  void finish(Listener& listener);

  const Frontend& frontend_;
  const Vocabulary& vocabulary_;
  const TranscribeOptions& options_;
  WindowRequest request_;
  std::int64_t heard_;
  std::mt19937_64 random_;
  Seat seat_;

  int beams_;
  std::size_t attempt_ = 0;
  SearchOptions settings_;
  std::unique_ptr<Search> search_;
  std::vector<generate::Sequence> sequences_;  ///< One for each beam.
  std::vector<Answer> answers_;
  std::vector<Choices> choices_;
  std::vector<TokenId>
      task_;  ///< The rest of the prompt, until what follows the start token is known.
  bool is_opening_ = false, is_done_ = false;
  double no_speech_prob_ = 0;
  std::optional<Reading> greedy_;    ///< While beams try to better it.
  std::optional<Reading> prompted_;  ///< While a reading without the earlier text checks it.
  Reading best_;
};

}  // namespace warploom::whisper
