#pragma once

// Giving a checkpoint's weights the names and layouts that a network takes.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "warploom/weights.h"

namespace warploom::formats {

/// Of a weight, or of a scope whose weights keep their last names. A # stands for a number.
struct Renaming {
  std::string_view from, to;
  bool transposes = false;  ///< Any matrix among them, or stack of matrices.
};

/// By the first of `renamings` that applies, if one does.
std::optional<std::string> new_name(std::string_view name, std::span<const Renaming> renamings);

/// The whole store of `scope`, whose own weights are renamed where a renaming applies to what they
/// are called within it. All others keep their names.
Weights renamed(const Weights& scope, std::span<const Renaming> renamings);

}  // namespace warploom::formats
