#pragma once

// The stages of a tokenizer.json: how it lists them, and those that cut text into words. The others
// are in normalizer.h, frame.h and decoder.h.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"

namespace warploom::text {

/// What the stages are described by: the stage under `key` or, if that is a "Sequence", the members
/// that it lists under `plural`.
std::vector<Config> listed_stages(const Config& parent, std::string_view key,
                                  std::string_view plural);

[[noreturn]] void refuse_stage(const Config& stage, std::string_view role);

/// Whether a Metaspace stage ever puts a space in front of the text.
bool prepends_space(const Config& metaspace);

/// Cuts text into the words that become subwords.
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

}  // namespace warploom::text
