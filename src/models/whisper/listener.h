#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <span>

#include "models/whisper/rules.h"
#include "warploom/array.h"

namespace warploom::whisper {

/// A window's audio, and the cross slot that it goes to.
struct Sound {
  std::span<const float> samples;
  std::int32_t window = 0;
};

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

  /// Caches a prompt, in which `prompt[start]` is the start token. Returns the probabilities, after
  /// that token, of each language and then of no speech.
  virtual std::span<const float> prefill(std::int32_t window, std::int32_t slot,
                                         std::span<const TokenId> prompt, std::size_t start) = 0;

  /// `beams` is the widest search among the rows. Above 1, each row gets `beams` + 1 tokens.
  virtual std::span<const Choices> step(std::span<const Row> rows, int beams) = 0;

  /// How strongly each token attends to each of the window's first `frames` encoder frames. The
  /// array, f32[tokens, frames], may be larger.
  virtual Array align(std::int32_t window, std::span<const TokenId> tokens,
                      std::int64_t frames) = 0;
};

/// How much a listener holds.
struct Capacity {
  int windows = 0;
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
