#pragma once

#include "warploom/executable.h"

namespace warploom::runtime {

/// The bytes of weights, scratch and ports that one context would take, found without loading
/// anything. A backend's own workspace and the padding of packed weights are left out.
std::size_t memory_need(const Graph& graph, const Device& device, const CompileOptions& options,
                        const NamedSizes& sizes = {});

}  // namespace warploom::runtime
