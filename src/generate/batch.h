#pragma once

// A step as a network sees it. Everything about the step reaches the device in one array of
// integers, the input "plan".

#include <algorithm>
#include <string>
#include <vector>

#include "generate/model.h"
#include "warploom/nn.h"

namespace warploom::generate {

/// What a step has beside plain tokens. Each has programs of its own, so that text pays for no
/// other.
enum class StepKind : std::uint8_t { text, inserts, span };

/// The sizes that a step is padded to. It either has one token in each row, or is ragged, and then
/// has a last row for the padding.
template <typename Size>
struct StepShape {
  Size tokens, rows;
  bool is_ragged = false;
  StepKind kind = StepKind::text;
};

/// What is the same in every step of a model.
struct PlanFormat {
  CacheLayout layout;
  StepLimits limits;

  std::int64_t most_tokens() const { return std::max(limits.tokens, longest_span); }
  std::int64_t capacity() const;

  /// Leaves out the tail that no kernel will read.
  void write(const Step& step, const StepShape<std::int64_t>& shape,
             std::vector<std::int32_t>& plan) const;

  /// The tokens of a ragged step that have rows of logits.
  Tensor chosen_places(const Dim& count) const;
};

/// The first axis of every state that lies in the pool.
Dim pool_size(int pool);

/// Where a network's recurrent layers keep their states. Each tensor has an entry for each row.
struct StateRows {
  Dim slot_count;
  Tensor slots;
  Tensor resume;  ///< Booleans: false starts a new sequence.
  Tensor counts;  ///< Optional: the tokens that are not padding.
  Tensor starts;  ///< Only for a ragged batch.
  Tensor rows;    ///< Likewise; this one has an entry for each token.
};

class Batch {
 public:
  /// Keys and values are stored as `cache_type`, which may be i8.
  Batch(const PlanFormat& format, const StepShape<Dim>& shape, DType cache_type);

  /// These two are [rows, 1], or [1, tokens] if it is ragged. A token with an insert has the id 0.
  Tensor ids() const;
  Tensor positions() const;

  /// With an axis more than `ids`. Both are absent if no token has an insert.
  struct Inserts {
    Tensor is_inserted;
    Tensor features;  ///< Zeros for the other tokens.
  };
  Inserts inserts(std::int64_t width) const;

  /// Adds a layer's keys and values to the states "NAME.key" and "NAME.value", and returns the
  /// whole of those. Sets `options`, whose window names the pool, so that attention finds each
  /// row's. The values may be absent.
  KeysValues append(Flow& flow, const std::string& name, const KeysValues& fresh,
                    AttentionOptions& options) const;

  /// Changes what `append` gave, so that the tokens of a span also see its later ones. A window
  /// still hides the same earlier keys. In any other step it does nothing.
  void see_whole_span(KeysValues& all, AttentionOptions& options) const;

  /// For attention to a cache that has a slot of `keys` keys for each Sequence::source.
  AttentionOptions to_sources(std::int64_t keys) const;

  StateRows states() const;

 private:
  Tensor of_tokens(int field) const;
  Tensor of_rows(int field) const;
  Tensor as_given(const Tensor& per_token) const;
  Tensor query_starts() const;
  Tensor given_ids() const;

  const PlanFormat& format_;
  StepShape<Dim> shape_;
  DType cache_type_;
  Tensor plan_;
};

}  // namespace warploom::generate
