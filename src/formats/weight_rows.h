#pragma once

// Cutting and joining stored weights by rows. A row is whole blocks, so a quantised weight stays
// packed, and its scale goes with it.

#include <string_view>
#include <vector>

#include "formats/weight_store.h"

namespace warploom::formats {

/// Equal parts that share the weight's bytes. `name` is for the error if the rows do not divide.
std::vector<StoredWeight> split_rows(const StoredWeight& weight, std::int64_t parts,
                                     std::string_view name);

/// Made on first use. The parts must have one shape; if their types differ, the result is f32.
StoredWeight stack_rows(const std::vector<StoredWeight>& parts);

}  // namespace warploom::formats
