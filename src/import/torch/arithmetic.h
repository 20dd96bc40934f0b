#pragma once

// Python's arithmetic, on numbers that may follow from sizes or from data.

#include <string_view>
#include <vector>

#include "import/torch/value.h"

namespace warploom::torch {

/// The targets of the nodes that work on numbers, such as "_operator.add" and "torch.sym_max".
std::vector<std::string_view> arithmetic_targets();

/// Applies one of those, a class of SymPy's or an operator of Python's; none if it is unknown.
/// A float that is rounded may have to be read back as a size. Unless it `may_read_back`, that
/// gives none too.
Value calculate(std::string_view operation, const Values& operands, bool may_read_back = true);

/// The number that a tensor with one element holds. It is read back only if it is used as a size.
Value number_in(const Tensor& x, bool may_be_negative = true);

}  // namespace warploom::torch
