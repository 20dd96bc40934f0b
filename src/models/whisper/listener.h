#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "media/voice.h"
#include "models/whisper/rules.h"
#include "warploom/array.h"

namespace warploom::whisper {

/// A window's audio, and the cross slot that it goes to.
struct Sound {
  std::span<const float> samples;
  std::int32_t window = 0;
};

/// Where a window lives in the caches: a cross slot, and a slot for each beam.
struct Seat {
  std::int32_t window = 0;
  std::vector<std::int32_t> slots;
  std::int32_t spare_window = 0;  ///< For a second hearing. All seats share it, between steps.
};

/// The most phrases of a window whose languages are told at once.
constexpr int most_phrases = 12;

/// One hypothesis in a step.
struct Row {
  TokenId token = 0;
  std::int32_t length = 0;  ///< Of the tokens before `token`.
  std::int32_t window = 0;
  std::int32_t slot = 0;  ///< Where `token` is cached.

  /// The first `shared` tokens are in `shared_slot`. The others are wherever they were for the row
  /// that had `parent_slot` in the last step.
  std::int32_t shared = 0;
  std::int32_t shared_slot = 0;
  std::int32_t parent_slot = 0;

  const Rules* rules = nullptr;
  float temperature = 0;
  std::mt19937_64* random = nullptr;
};

/// What may follow a row: the likeliest tokens in order or, above temperature 0, a sample first.
struct Choices {
  std::span<const TokenId> tokens;
  std::span<const float> logits;  ///< Minus infinity where the allowed tokens ran out.
  float log_total = 0;            ///< Over the tokens that the rules allow.
  float log_total_of_all = 0;     ///< Only in a step with beams.
};

/// The model as decoding sees it; tests put a script in its place. What it returns lasts until the
/// next call of the same function.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual void hear(std::span<const Sound> sounds) = 0;

  /// The probability of each language for the whole window, and then for each of `phrases`.
  virtual std::span<const float> identify(std::int32_t window,
                                          std::span<const media::Span> phrases) = 0;

  /// Caches a prompt, in which `prompt[start]` is the start token. Returns the probability, after
  /// that token, of no speech.
  virtual float prefill(std::int32_t window, std::int32_t slot, std::span<const TokenId> prompt,
                        std::size_t start) = 0;

  /// The log-probability of each token, given those before it. That of the first is 0.
  virtual std::vector<float> score(std::int32_t window, std::span<const TokenId> tokens) = 0;

  /// `beams` is the widest search among the rows. Above 1, each row gets `beams` + 1 tokens.
  virtual std::span<const Choices> step(std::span<const Row> rows, int beams) = 0;

  /// How strongly each token attends to each of the window's first `frames` encoder frames. The
  /// array, f32[tokens, frames], may be larger.
  virtual Array align(std::int32_t window, std::span<const TokenId> tokens,
                      std::int64_t frames) = 0;
};

/// How much a listener holds.
struct Capacity {
  int windows = 0;  ///< Besides the spare one, which comes after them.
  int rows = 0;
  int beams = 0;          ///< The width that `rows` was reckoned for.
  int heard_at_once = 1;  ///< The batch of the encoder.
};

class Model {
 public:
  virtual ~Model() = default;

  virtual Capacity capacity(int beams) const = 0;
  virtual std::unique_ptr<Listener> open(const Capacity& capacity) = 0;
};

}  // namespace warploom::whisper
