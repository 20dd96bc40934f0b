#pragma once

#include <string>

#include "base/listing.h"
#include "warploom/graph.h"

namespace warploom::ir {

/// One entry for each node, such as "%3: f32[2, 8] = linear %0, %1, %2", then the results.
Listing listing_of(const Graph& graph);

/// The constants behind a weight and what is done to them, on one line.
std::string summarise(const Tensor& weight);

/// Equal for two tensors exactly if they are the same ops on the same arrays.
std::string fingerprint(const Tensor& value);

}  // namespace warploom::ir
