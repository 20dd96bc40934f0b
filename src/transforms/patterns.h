#pragma once

#include "warploom/graph.h"

namespace warploom::transforms {

/// Puts together the ops that exporters and formulas spell out, so that they reach the fast
/// kernels: attention, norms, GELU, SiLU, rotary embeddings, biases, and the batch norm after a
/// convolution. It asks nothing of named sizes. Of f64 it changes only log(sum(exp(x))).
Graph recover_patterns(const Graph& graph);

}  // namespace warploom::transforms
