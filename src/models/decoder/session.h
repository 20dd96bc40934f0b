#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "models/common/states.h"
#include "models/decoder/bookmark.h"
#include "models/decoder/engine.h"
#include "models/decoder/sampler.h"
#include "models/decoder/shortlist.h"

namespace warploom::decoder {

/// A cache, and the tokens that each of its slots holds. One thread at a time may change it; others
/// may meanwhile look at slots that it is not changing.
class Session {
 public:
  struct Row {
    int slot = 0;
    TokenId token = 0;
  };

  Session(Engine& engine, CacheSize size);

  CacheSize size() const { return size_; }
  std::span<const TokenId> tokens(int slot) const { return slots_[slot].tokens; }

  /// How many of a slot's first `count` tokens can be kept if the rest go. With recurrent layers
  /// that may be fewer: those up to the bookmark, or none.
  std::size_t keepable(int slot, std::size_t count) const;

  /// Forgets all but those.
  void truncate(int slot, std::size_t count);

  /// Makes the present a point that `truncate` can return to, in place of the last such point.
  void set_bookmark(int slot);

  /// Runs the model once, on as many of `tokens` as suit one graph. Returns how many that was.
  std::size_t feed_some(int slot, std::span<const TokenId> tokens);

  /// Runs the model once, on a token for each of several slots.
  void step(std::span<const Row> rows);

  /// Brings the logits of the last run to the host; `shortlists` says that those would do.
  void fetch_logits(bool shortlists);

  /// What follows the last token that a row of that run took in. Different rows may choose at once.
  /// Throws unless the logits are finite.
  TokenId choose(std::size_t row, Sampler& sampler);

  /// Times the kernels of whatever ran last.
  std::vector<KernelProfile> profile(int runs) { return last_->context.profile(runs); }

 private:
  struct Slot {
    std::vector<TokenId> tokens;
    std::size_t bookmarked = 0;  ///< The tokens before the bookmark; 0 if there is none.
  };

  struct Runner {
    int rows = 1;
    Context context;
    std::optional<Shortlist> shortlist;
  };

  void start_run();
  void add_row(int slot, std::size_t count);
  void add_idle_rows(int rows);
  void run(std::int64_t tokens);

  Engine& engine_;
  CacheSize size_;
  std::vector<Slot> slots_;
  SharedStates states_;
  std::map<std::pair<int, std::int64_t>, Runner> runners_;  ///< By rows and tokens.
  std::optional<Bookmarks> bookmarks_;

  // The last run.
  Runner* last_ = nullptr;
  std::vector<std::int32_t> ids_, row_slots_, lengths_, counts_;
  std::vector<float> logits_;
  bool is_shortlisted_ = false;
};

}  // namespace warploom::decoder
