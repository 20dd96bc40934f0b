#pragma once

// Ops on the bits of integers. Operands broadcast and promote as in arithmetic.

#include "warploom/ops.h"

namespace warploom {

Tensor operator&(const Operand& a, const Operand& b);
Tensor operator|(const Operand& a, const Operand& b);
Tensor operator^(const Operand& a, const Operand& b);
Tensor operator~(const Tensor& x);

/// As in NumPy, a count that is negative, or the type's width or more, moves every bit out.
Tensor shift_left(const Operand& x, const Operand& count);
/// Signed types keep their sign.
Tensor shift_right(const Operand& x, const Operand& count);

}  // namespace warploom
