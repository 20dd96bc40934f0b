#pragma once

// The steps that a tokenizer.json lists around BPE. A new kind of normalizer or pre-tokenizer is
// one function and one case in stages.cpp; decoders are in decoder.h.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"
#include "warploom/tokenizer.h"

namespace warploom::text {

/// What the stages are described by: the stage under `key` or, if that is a "Sequence", the members
/// that it lists under `plural`.
std::vector<Config> listed_stages(const Config& parent, std::string_view key,
                                  std::string_view plural);

[[noreturn]] void refuse_stage(const Config& stage, std::string_view role);

/// Whether a Metaspace stage ever puts a space in front of the text.
bool prepends_space(const Config& metaspace);

/// Rewrites text before it is cut into words.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view)>;

  Normalizer() = default;
  explicit Normalizer(const Config& tokenizer);

  std::string operator()(std::string_view text) const;

 private:
  std::vector<Step> steps_;
};

/// Cuts text into the words that BPE merges.
class PreTokenizer {
 public:
  using Emit = std::function<void(std::string_view word)>;

  /// `opens` says that the piece is the very start of the input.
  using Step = std::function<void(std::string_view piece, bool opens, const Emit& emit)>;

  PreTokenizer() = default;
  explicit PreTokenizer(const Config& tokenizer);

  void operator()(std::string_view piece, bool opens, const Emit& emit) const;

  /// Whether words come out as their bytes' spellings; see byte_level.h.
  bool spells_bytes() const { return spells_bytes_; }

 private:
  /// `bytes_seen` counts, for each step, how much text has reached it.
  void run_from(std::size_t step, std::string_view piece, bool opens, const Emit& emit,
                std::vector<std::size_t>& bytes_seen) const;

  std::vector<Step> steps_;
  bool spells_bytes_ = false;
};

/// The tokens that a model expects around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

Frame read_post_processor(const Config& tokenizer);

}  // namespace warploom::text
