#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::generate {

/// The tokens before a choice.
struct History {
  std::span<const TokenId> tokens;
  std::int64_t prompt_size = 0;

  std::span<const TokenId> reply() const { return tokens.subspan(prompt_size); }
};

/// What rules change in the rows of a step's logits. The device makes the changes.
class LogitEdits {
 public:
  /// The logit is divided by `divisor` if it is positive and else multiplied, and then gains
  /// `shift`.
  struct Edit {
    std::int32_t row;
    TokenId token;
    float divisor = 1, shift = 0;
  };

  /// A mask has `mask_words` words of bits, the lowest first.
  LogitEdits(std::int64_t vocabulary, std::int64_t mask_words)
      : places_(vocabulary), mask_words_(mask_words) {}

  void start_step(std::int64_t rows);
  void start_row(std::int32_t row);

  // For rules. Tokens that the model does not have are ignored.

  void shift(TokenId token, double amount) { at(token).shift += static_cast<float>(amount); }
  void ban(TokenId token);
  /// Doing so again changes nothing.
  void penalise(TokenId token, double divisor) { at(token).divisor = static_cast<float>(divisor); }
  /// Bans every token whose bit is not set.
  void allow_only(std::span<const std::uint32_t> bits);

  std::span<const Edit> edits() const { return edits_; }
  /// A mask for each row; or none, if no rule has used one.
  std::span<const std::uint32_t> masks() const { return masks_; }

 private:
  Edit& at(TokenId token);

  std::vector<Edit> edits_;
  std::vector<std::uint32_t> places_;  ///< By token: where its edit is, if it has one in this row.
  std::vector<std::uint32_t> masks_;
  std::int64_t mask_words_, rows_ = 0;
  std::int32_t row_ = 0;
  Edit ignored_{};
};

/// Changes the logits of one sequence's choices, by what has come before.
class LogitRule {
 public:
  virtual ~LogitRule() = default;

  /// The history may end in guesses, which a later call then lacks. What is chosen after a guess
  /// that this rule forbids is never used.
  virtual void apply(const History& history, LogitEdits& edits) = 0;
};

}  // namespace warploom::generate
