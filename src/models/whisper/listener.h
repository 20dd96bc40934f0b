#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "generate/model.h"
#include "media/voice.h"
#include "models/whisper/rules.h"
#include "warploom/array.h"

namespace warploom::whisper {

/// A window's audio, and the cross slot that it goes to.
struct Sound {
  std::span<const float> samples;
  std::int32_t window = 0;
};

/// Where a window lives in the cross caches.
struct Seat {
  std::int32_t window = 0;
  std::int32_t spare_window = 0;  ///< For a second hearing. All seats share it, between steps.
};

/// The most phrases of a window whose languages are told at once.
constexpr int most_phrases = 12;

/// How to choose from one row of a step's logits.
struct Question {
  const generate::Row* row = nullptr;
  const Rules* rules = nullptr;
  int beams = 1;       ///< Above 1, it wants one more token than that.
  bool opens = false;  ///< Its last token is the start token.
  float temperature = 0;
  std::mt19937_64* random = nullptr;
};

/// What may follow a row: the likeliest tokens in order or, above temperature 0, a sample first.
struct Choices {
  std::span<const TokenId> tokens;
  std::span<const float> logits;  ///< Minus infinity where the allowed tokens ran out.
  float log_total = 0;            ///< Over the tokens that the rules allow.
  float log_total_of_all = 0;     ///< Only for beams, and after the start token.
  float no_speech_logit = 0;
};

/// How much a listener holds.
struct Capacity {
  int windows = 0;        ///< Besides the spare one, which comes after them.
  int heard_at_once = 1;  ///< The batch of the encoder.
};

/// The model as decoding sees it; tests put a script in its place. What it returns lasts until the
/// next call of the same function.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual Capacity capacity() const = 0;

  /// For the steps of the text. A sequence's source is its window.
  virtual generate::Runner& runner() = 0;

  virtual void hear(std::span<const Sound> sounds) = 0;

  /// The probability of each language for the whole window, and then for each of `phrases`.
  virtual std::span<const float> identify(std::int32_t window,
                                          std::span<const media::Span> phrases) = 0;

  /// The log-probability of each token, given those before it. That of the first is 0.
  virtual std::vector<float> score(std::int32_t window, std::span<const TokenId> tokens) = 0;

  /// Queues the choices for the runner's latest step. `answers` waits for them, and has one for
  /// each row of its logits.
  virtual void ask(std::span<const Question> questions) = 0;
  virtual std::span<const Choices> answers() = 0;

  /// How strongly each token attends to each of the window's first `frames` encoder frames. The
  /// array, f32[tokens, frames], may be larger.
  virtual Array align(std::int32_t window, std::span<const TokenId> tokens,
                      std::int64_t frames) = 0;

  /// After a failure of the device, forgets all that it holds there.
  virtual void reset() = 0;
};

}  // namespace warploom::whisper
