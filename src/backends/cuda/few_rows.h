#pragma once

// What the two kernels for matmuls of few rows have in common.

#include "backends/cuda/generated_kernel.h"

namespace warploom::cuda {

/// Every block repeats the prologue, and keeps its result in shared memory.
constexpr std::int64_t max_staged_elements = 14 * 1024;

constexpr std::int64_t max_few_rows = 16;

/// Quantised weights have kernels for each number of rows, since few occur and each costs time.
inline bool takes_rows_as_argument(const compile::MatmulKernel& matmul) {
  return matmul.lhs.dim(1).varies() && !is_quantised(matmul.rhs.dtype);
}

/// The kernel's `m`.
inline std::int64_t row_capacity(const compile::MatmulKernel& matmul) {
  return takes_rows_as_argument(matmul) ? max_few_rows : matmul.m();
}

/// From one row of the left operand to the next, where the kernel reads it.
std::int64_t lhs_stride(const compile::MatmulKernel& matmul);

/// Whether an operand is rows of `dtype`, a 16-bit type, that can be read 16 bytes at a time.
bool is_plain_half(const compile::View& operand, DType dtype);
/// Whether it is quantised, and read in order from its start.
bool is_plain_quantised(const compile::View& operand);

/// One batch, or a few that each choose a matrix of a dense stack. Each has blocks of its own.
bool has_few_batches(const compile::MatmulKernel& matmul);

/// Defines Element, Index, m, n, k, parts, lhs_stride, has_prologue, prologue(), begin_epilogue()
/// and what write_choices does, and makes rhs the kernel's first operand. Without a prologue, lhs
/// is the second.
std::string write_few_rows(const compile::MatmulKernel& matmul, GeneratedKernel& kernel);

}  // namespace warploom::cuda
