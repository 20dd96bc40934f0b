#pragma once

// What the kernels for indexed matmuls have in common.

#include "backends/cuda/generated_kernel.h"

namespace warploom::cuda {

/// Whether so few rows choose alike that each batch may as well read its matrix for itself.
bool has_sparse_choices(const compile::MatmulKernel& matmul);

/// Defines is_indexed, batch_count(), matrix_of(batch) and lhs_offset(batch, row), for an `Index`.
/// Without choices there is one batch, and one matrix.
std::string write_choices(const compile::MatmulKernel& matmul, GeneratedKernel& kernel);

/// The most tiles of `tile_rows` that the rows can need, if those of a tile all choose alike.
std::int64_t most_row_tiles(const compile::MatmulKernel& matmul, std::int64_t tile_rows);

/// Fills the workspace with that many of the tiles of kernels/row_tile.cuh.
GeneratedKernel generate_row_sort(const compile::MatmulKernel& matmul, std::int64_t tile_rows);

/// Defines RowTile and lhs_row_offset(), after `tile_rows` and what write_choices gives.
std::string write_row_tile(const compile::MatmulKernel& matmul, GeneratedKernel& kernel);

}  // namespace warploom::cuda
