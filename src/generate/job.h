#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "generate/cache_layout.h"
#include "warploom/array.h"
#include "warploom/tokenizer.h"

namespace warploom::generate {

struct PrefixNode;

/// What a sequence has of the cache.
struct Holding {
  bool is_started = false;

  /// By pool, and then in order. Those that have left the pool's window are `no_page`.
  std::vector<std::vector<PageId>> pages;
  PageId state = no_page;

  PrefixNode* node = nullptr;           ///< Where its tokens end in the tree of prefixes.
  std::int64_t published = 0;           ///< How many of them the tree has.
  std::vector<std::int64_t> bookmarks;  ///< After so many tokens, its states are to be copied.
};

/// The most tokens of an insert that is a span.
constexpr std::int64_t longest_span = 2048;

/// Features that take the place of some tokens' embeddings, as an image's do.
struct Insert {
  std::int64_t end() const { return start + features.shape()[0]; }

  std::int64_t start = 0;
  Array features;         ///< f32 [tokens, Network::insert_width]
  std::uint64_t key = 0;  ///< A hash of what they were made from.

  /// If not 0, its tokens all have one position, and the next token's is so much later.
  std::int64_t positions = 0;

  /// Its tokens see each other both ways, and so need one step, which they have to themselves. A
  /// token must follow it, and the network may have no recurrent layers.
  bool is_span = false;
};

/// A line of tokens, for which a job wants the next.
struct Sequence {
  std::int64_t size() const { return std::ssize(tokens); }
  std::int64_t settled() const { return size() - guesses; }

  /// Calls `visit(insert, position)` for each token from `first` up to `end` that has an insert.
  template <typename Visit>
  void for_each_inserted(std::int64_t first, std::int64_t end, const Visit& visit) const {
    for (const Insert& insert : inserts) {
      const std::int64_t last = std::min(end, insert.end());
      for (std::int64_t at = std::max(first, insert.start); at < last; ++at) visit(insert, at);
    }
  }

  std::int64_t position_of(std::int64_t token) const {
    std::int64_t shift = 0;
    for (const Insert& insert : inserts) {
      if (insert.positions == 0 || token < insert.start) continue;
      if (token < insert.end()) return insert.start + shift;
      shift += insert.positions - (insert.end() - insert.start);
    }
    return token + shift;
  }

  // The job sets these.

  std::vector<TokenId> tokens;
  std::vector<Insert> inserts;  ///< Within the prompt, in order.
  std::int64_t prompt_size = 0;
  std::int64_t limit = 0;    ///< The most tokens that it will have.
  std::int64_t guesses = 0;  ///< The last so many tokens may be taken back. Each gets a choice too.
  std::int32_t source = 0;   ///< For the network, such as which audio this is the text of.
  bool is_waiting = false;   ///< For a choice. If not, it sits the steps out.

  /// Its next token will be the one that is chosen, so the next step can be queued before that is
  /// known.
  bool runs_ahead = false;
  /// Its cache depends on its tokens alone, and so can serve others that start alike.
  bool shares_prefix = false;

  /// Each is acted on once, before the next step: it gives up its cache, or takes that of another
  /// of its job's sequences, as a beam does. That needs pages of one token.
  bool restarts = false;
  std::optional<int> parent;

  // The scheduler sets these.

  /// The tokens that the cache has, or that a queued step will give it. A job that takes guesses
  /// back lowers it.
  std::int64_t computed = 0;
  std::optional<std::int64_t> reused;  ///< What the cache had of it at first.
  std::optional<int> pending;          ///< Which choice of the queued step is its next token.
  std::uint64_t last_step = 0;
  Holding holding;
};

/// What is admitted, runs and ends as one: a reply, or the beams of a window of audio. All but its
/// destructor is called on the engine's thread.
class Job {
 public:
  virtual ~Job() = default;

  virtual std::span<Sequence> sequences() = 0;
  virtual bool is_done() const = 0;

  /// Ends it, as one of its sequences needs more memory than there is for all.
  virtual void run_out_of_room() = 0;

  /// Hands what is new to its client, under the engine's mutex. True if there was anything.
  virtual bool publish() { return false; }

  bool is_over() const { return error || is_done(); }

  /// A failure in `action` concerns this job, and leaves the others running.
  template <typename Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (...) {
      error = std::current_exception();
    }
  }

  std::exception_ptr error;
};

}  // namespace warploom::generate
