#pragma once

// How kernels/streamed_matmul.cuh cuts a matmul into tiles, and what its shared memory holds.

#include <optional>

#include "backends/cuda/driver.h"

namespace warploom::cuda {

/// A chunk of one row of weights, and its copy.
struct WeightChunk {
  explicit WeightChunk(const compile::View& weights);

  std::int64_t steps;  ///< Of 64 values.
  std::int64_t bytes, row_bytes;
  std::int64_t pieces;  ///< Of 16 bytes, which cover it wherever it starts.

  /// An odd multiple of 16 bytes keeps rows in different banks.
  std::int64_t copied_stride() const { return 16 * (pieces | 1); }
};

struct StreamedTiling {
  std::int64_t warps = 0, rows = 0, splits = 1;
  std::int64_t resident_blocks = 1;      ///< On each multiprocessor.
  std::int64_t registers = 0;            ///< Of a thread that multiplies.
  std::int64_t producer_registers = 24;  ///< Of one that starts copies.
  std::int64_t stages = 0, weight_stages = 0;
  std::int64_t weights_offset = 0, shared_bytes = 0;

  std::int64_t blocks(const compile::MatmulKernel& matmul, std::int64_t row_tiles) const;
};

/// The fastest by a model of the kernel's costs, so the same on every run.
std::optional<StreamedTiling> choose_streamed_tiling(const compile::MatmulKernel& matmul,
                                                     const Gpu& gpu);

}  // namespace warploom::cuda
