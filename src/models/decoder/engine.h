#pragma once

#include "models/common/functions.h"
#include "models/decoder/network.h"
#include "warploom/decoder.h"

namespace warploom::decoder {

/// The most that a model was made for, and that a cache can follow exactly.
std::int64_t longest_context(const DecoderConfig& config);

/// One of a few sizes that holds `tokens`, but no more than the longest.
std::int64_t usual_context(const DecoderConfig& config, std::int64_t tokens);

void check_context(const DecoderConfig& config, std::int64_t context);

struct CacheSize {
  int slots = 1;
  std::int64_t context = 0;  ///< The tokens in each.
};

/// A network's functions on a device. Thread-safe.
class Engine {
 public:
  Engine(const DecoderNetwork& network, const Device& device, Precision precision);

  const DecoderConfig& config() const { return network_.config(); }
  bool is_accelerated() const { return device_.info().name != "cpu"; }

  /// The size of the graph that should run next, with `remaining` tokens to go and `room` left in
  /// the cache. One that is larger than `remaining` is padded.
  std::int64_t chunk_size(std::int64_t remaining, std::int64_t room) const;

  /// The same for the rows of a step.
  int step_size(int rows, int slots) const;

  /// `wanted`, or fewer slots if those would take more than half of the free memory.
  CacheSize affordable(CacheSize wanted);

  /// Appends `tokens` to each of `rows` slots, and gives the logits of one token of each.
  Executable executable(int rows, std::int64_t tokens, CacheSize cache);

  /// For the bookmarks of a model with recurrent layers.
  Executable copier(CacheSize cache);

  /// For the shortlists of a step.
  Executable reducer(int rows);

 private:
  DecoderNetwork network_;
  Device device_;
  Functions<bool, bool> model_;  ///< Whether a row has several tokens, and whether any is padding.
  Functions<> copier_, reducer_;
};

}  // namespace warploom::decoder
