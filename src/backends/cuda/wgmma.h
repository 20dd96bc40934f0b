#pragma once

#include <string>

#include "warploom/types.h"

namespace warploom::cuda {

/// What the two barriers of a stage take of shared memory; see kernels/hopper.cuh.
constexpr int barrier_bytes = 16;

enum class WgmmaForm {
  /// name(sums, lhs, rhs): both operands are in shared memory, with k along their rows.
  shared,
  /// name(sums, lhs, rhs, adds): `lhs` is four registers. Unless it `adds`, it overwrites the sums.
  lhs_in_registers,
  /// Like that, and k runs down the rows of `rhs`.
  rhs_transposed,
};

/// Defines a function for Hopper's product of 64 rows by `columns`. The instruction names each of
/// its sums, so it is spelled out for every width.
std::string write_wgmma(std::string_view name, DType dtype, std::int64_t columns, WgmmaForm form);

}  // namespace warploom::cuda
