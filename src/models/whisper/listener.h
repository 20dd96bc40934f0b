#pragma once

#include <cstdint>
#include <span>

#include "warploom/array.h"
#include "warploom/tokenizer.h"

namespace warploom::whisper {

/// The model as decoding sees it; tests put a script in its place. The logits that it returns
/// belong to the caller until the next call.
class Listener {
 public:
  struct Opening {
    std::span<float> at_start;  ///< After the start token: the language, or no speech.
    std::span<float> next;      ///< After the whole prompt.
  };

  virtual ~Listener() = default;

  /// Takes the mel features of a new window.
  virtual void hear(const Array& features) = 0;

  /// Begins a transcript of that window. `prompt[start]` is the start token.
  virtual Opening prefill(std::span<const TokenId> prompt, std::size_t start) = 0;

  /// Row i continues row `parents[i]` of the previous call with `tokens[i]`.
  virtual std::span<float> step(std::span<const TokenId> tokens,
                                std::span<const std::int32_t> parents) = 0;
};

}  // namespace warploom::whisper
