#pragma once

// Sizes, branches and loops that depend on data. A graph that has any is run by a Function, which
// reads the deciding value back from the device and goes on.

#include <functional>
#include <vector>

#include "warploom/graph.h"

namespace warploom {

/// The size that an integer tensor with one element holds. A negative one makes the call throw.
Dim size_from(const Tensor& count);

using Tensors = std::vector<Tensor>;

/// The results of one of two functions; only its work is done. Both are called once, now, and may
/// use any tensor in scope. Their results must agree in number, types and ranks, but not in sizes.
Tensors cond(const Tensor& condition, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

/// `values` after `body` has replaced them for as long as `condition` holds. The body must keep
/// their types and ranks, and may change their sizes. Both functions are called a few times, now.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& values);

}  // namespace warploom
