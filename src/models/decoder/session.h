#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "models/common/executables.h"
#include "models/decoder/bookmark.h"
#include "warploom/decoder.h"
#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// The most that a model was made for, and that a cache can follow exactly.
std::int64_t longest_context(const DecoderConfig& config);

/// One of a few sizes that holds `tokens`, but no more than the longest.
std::int64_t usual_context(const DecoderConfig& config, std::int64_t tokens);

void check_context(const DecoderConfig& config, std::int64_t context);

/// A network on a device, with the executables made so far. Thread-safe.
class Engine {
 public:
  Engine(DecoderNetwork network, Device device, Precision precision)
      : network_(std::move(network)), device_(std::move(device)), precision_(precision) {}

  const DecoderConfig& config() const { return network_.config(); }

  /// The size of the graph that should run next, with `remaining` tokens to go and `room` left in
  /// the cache. One that is larger than `remaining` is padded.
  std::int64_t chunk_size(std::int64_t remaining, std::int64_t room) const;

  /// Appends `size` tokens to a cache for `context`, and gives the logits of one of them.
  Executable executable(std::int64_t size, std::int64_t context);

  /// For the bookmarks of a model with recurrent layers.
  Executable copier(std::int64_t context);

 private:
  DecoderNetwork network_;
  Device device_;
  Precision precision_;
  ExecutableCache executables_;
};

/// One sequence: its cache, and the tokens that the cache holds.
class Session {
 public:
  Session(Engine& engine, std::int64_t context);

  std::int64_t context() const { return context_; }
  std::int64_t vocabulary() const { return std::ssize(logits_); }
  std::span<const TokenId> tokens() const { return tokens_; }

  /// Forgets all but the first `count` tokens. With recurrent layers it may keep fewer: those up to
  /// the bookmark, or none.
  void truncate(std::size_t count);

  /// Makes the present a point that `truncate` can return to, in place of the last such point.
  void set_bookmark();

  /// Runs the model once, on as many of `tokens` as suit one graph. Returns how many that was.
  std::size_t feed_some(std::span<const TokenId> tokens);
  void feed(std::span<const TokenId> tokens);

  /// What follows the last token that was fed. The caller may change them. Throws unless they are
  /// finite.
  std::span<float> logits();

  /// Times the kernels of whatever ran last.
  std::vector<KernelProfile> profile(int runs) { return last_->profile(runs); }

 private:
  Context& runner_for(std::int64_t size);

  Engine& engine_;
  std::int64_t context_;
  SharedStates states_;
  std::map<std::int64_t, Context> runners_;
  Context* last_ = nullptr;
  std::vector<TokenId> tokens_, padded_;
  std::vector<float> logits_;
  std::optional<Bookmark> bookmark_;
  std::size_t bookmarked_ = 0;  ///< The tokens before it; 0 if there is none.
};

}  // namespace warploom::decoder
