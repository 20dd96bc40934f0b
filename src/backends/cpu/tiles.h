#pragma once

// Moves tiles between strided memory of any type and the buffers that kernels compute in, which
// hold u64 and f64 for those, i64 for other integers, and f32 for other floats and booleans.

#include <cstddef>
#include <cstdint>

#include "backends/cpu/prefetch_queue.h"
#include "backends/cpu/simd/loops.h"
#include "compile/layout.h"

namespace warploom::cpu {

/// The type in which a buffer holds values of `dtype`.
inline DType buffer_type(DType dtype) {
  if (dtype == DType::f64 || dtype == DType::u64) return dtype;
  return is_integer(dtype) ? DType::i64 : DType::f32;
}

/// `rows` rows from `row` on, by `cols` columns from `col` on.
struct Tile {
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t col = 0;
  std::int64_t cols = 0;
};

/// Two axes of a view.
struct Matrix {
  std::byte* origin;
  DType dtype;
  const compile::Axis& rows;
  const compile::Axis& cols;
};

void read_tile(const RegionLoops& loops, const Matrix& from, const Tile& tile, void* buffer,
               std::int64_t buffer_stride);
void write_tile(const RegionLoops& loops, const Matrix& to, const Tile& tile, const void* buffer,
                std::int64_t buffer_stride);

/// Like the above, for elements at listed offsets from `origin`.
void read_elements(std::byte* origin, DType dtype, const std::int64_t* offsets, std::int64_t count,
                   void* buffer);
void write_elements(std::byte* origin, DType dtype, const std::int64_t* offsets, std::int64_t count,
                    const void* buffer);

/// Adds the lines of `tile` to `queue`, unless its elements are scattered.
void queue_tile(const Matrix& matrix, const Tile& tile, PrefetchQueue& queue);

/// The offsets of `count` indices from `begin` on.
void list_offsets(const compile::Axis& axis, std::int64_t begin, std::int64_t count,
                  std::int64_t* offsets);

/// Whether `axis.stride()` leads from each of `count` indices, from `begin` on, to the next.
inline bool is_linear(const compile::Axis& axis, std::int64_t begin, std::int64_t count) {
  if (axis.is_simple() || count == 1) return true;
  const std::int64_t run = axis.inner_size();
  return begin % run + count <= run;
}

/// Whether neighbours in memory lie along the rows, not the columns: tiles should then be tall.
bool is_transposed(const compile::Axis& rows, const compile::Axis& cols);

}  // namespace warploom::cpu
