#pragma once

// For named graphs, which take their sizes from the arrays that they are given.

#include <string>
#include <string_view>
#include <vector>

#include "warploom/executable.h"

namespace warploom::registry {

/// The shape of an input that must be given, and must have as many axes as `axes` names.
const Shape& shape_of(const NamedArrays& inputs, std::string_view name,
                      const std::vector<std::string_view>& axes);

/// That of "input_ids".
const Shape& ids_shape(const NamedArrays& inputs);

/// Adds an input of slots if it is absent: row i uses slot i. Returns how many a new cache needs.
std::int64_t complete_slots(NamedArrays& inputs, const std::string& name, std::int64_t batch);

/// A step is a prefill of one token, which has to be told where the cached ones end.
void check_step_inputs(const NamedArrays& inputs);

}  // namespace warploom::registry
