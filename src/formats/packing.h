#pragma once

// What a config.json says about how its weights are quantised.

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "warploom/config.h"

namespace warploom::formats {

struct Packing {
  enum class Method { other, awq, gptq, compressed_tensors };

  Method method = Method::other;
  bool lowers_zero_points = false;  ///< GPTQ's first format stores them less one.

  /// Each layer has one of these, which the shapes of its tensors tell.
  std::set<std::int64_t> integer_bits, group_rows, group_columns;

  /// The error, if the weights are packed in a way that Warploom cannot run.
  std::string refusal;
  bool alters_activations = false;  ///< Then even weights in floats would give wrong results.
};

Packing read_packing(const Config& config);

/// The size of the groups that divide `length` into `count`, of which the last may be short: the
/// one among `stated` that does, or else a power of two.
std::optional<std::int64_t> group_size(std::int64_t length, std::int64_t count,
                                       const std::set<std::int64_t>& stated);

}  // namespace warploom::formats
