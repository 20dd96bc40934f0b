#pragma once

// The views that also have a form which writes them, such as slice_scatter. Each takes its options
// from the call, and is applied to `x`.

#include "import/torch/alias.h"
#include "import/torch/call.h"

namespace warploom::torch {

Tensor selected(const Tensor& x, int axis, const Dim& index);
/// `count` is the size of the result along the axis, if that is known.
Tensor slice_of(const Call& c, const Tensor& x, const std::optional<Dim>& count);
Tensor diagonal_of(const Call& c, const Tensor& x);
Tensor strided_view(const Call& c, const Tensor& x);

/// Result `index`, where that is a view of an item of a list.
Value view_of_item(const Call& c, std::size_t index, const Value& item, const Alias::View& view);

}  // namespace warploom::torch
