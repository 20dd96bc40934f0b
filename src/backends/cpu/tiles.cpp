#include "backends/cpu/tiles.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "backends/cpu/thunk.h"
#include "base/half.h"

namespace warploom::cpu {
namespace {

using compile::Axis;

enum class Direction { read, write };

/// Shorter runs cost more in calls than vectors save.
constexpr std::int64_t shortest_vector_run = 8;
constexpr std::int64_t offsets_at_once = 256;

// ---- Single elements ----

template <typename InMemory, typename InBuffer>
struct Plain {
  using Stored = InMemory;
  using Value = InBuffer;
  static Value widen(Stored x) { return x; }
  static Stored narrow(Value x) { return static_cast<Stored>(x); }
};

struct Half : Plain<std::uint16_t, float> {
  static Value widen(Stored x) { return f16_to_float(x); }
  static Stored narrow(Value x) { return float_to_f16(x); }
};

struct Brain : Plain<std::uint16_t, float> {
  static Value widen(Stored x) { return bf16_to_float(x); }
  static Stored narrow(Value x) { return float_to_bf16(x); }
};

struct Boolean : Plain<std::uint8_t, float> {
  static Value widen(Stored x) { return x != 0 ? 1 : 0; }
  static Stored narrow(Value x) { return x != 0 ? 1 : 0; }
};

template <Direction Way, typename Format>
void move_as(std::byte* origin, const std::int64_t* offsets, std::int64_t count, void* buffer) {
  auto* memory = reinterpret_cast<typename Format::Stored*>(origin);
  auto* values = static_cast<typename Format::Value*>(buffer);
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) {
    if constexpr (Way == Direction::read) {
      values[i] = Format::widen(memory[offsets[i]]);
    } else {
      memory[offsets[i]] = Format::narrow(values[i]);
    }
  }
}

template <Direction Way>
auto element_mover(DType dtype) {
  switch (dtype) {
    case DType::f64: return move_as<Way, Plain<double, double>>;
    case DType::f32: return move_as<Way, Plain<float, float>>;
    case DType::f16: return move_as<Way, Half>;
    case DType::bf16: return move_as<Way, Brain>;
    case DType::u64:
    case DType::i64: return move_as<Way, Plain<std::int64_t, std::int64_t>>;
    case DType::i32: return move_as<Way, Plain<std::int32_t, std::int64_t>>;
    case DType::i16: return move_as<Way, Plain<std::int16_t, std::int64_t>>;
    case DType::i8: return move_as<Way, Plain<std::int8_t, std::int64_t>>;
    case DType::u32: return move_as<Way, Plain<std::uint32_t, std::int64_t>>;
    case DType::u16: return move_as<Way, Plain<std::uint16_t, std::int64_t>>;
    case DType::u8: return move_as<Way, Plain<std::uint8_t, std::int64_t>>;
    default: break;
  }
  return move_as<Way, Boolean>;
}

// ---- Tiles ----

/// Calls `visit(done, length, offset)` for each stretch of the indices that has one stride.
template <typename Visit>
void for_each_segment(const Axis& axis, std::int64_t begin, std::int64_t count,
                      const Visit& visit) {
  if (axis.is_simple()) return visit(0, count, begin * axis.stride());
  // Divisions are slow, so the two innermost digits of the index are counted instead.
  const compile::Run& outer = axis.runs()[axis.runs().size() - 2];
  const std::int64_t inner_size = axis.inner_size(), inner_stride = axis.stride();
  const std::int64_t outer_size = outer.size, outer_stride = outer.stride;
  std::int64_t skipped = begin % inner_size;
  std::int64_t digit = begin / inner_size % outer_size;
  std::int64_t offset = axis.offset_of(begin - skipped);
  for (std::int64_t done = 0; done < count; skipped = 0) {
    const std::int64_t length = std::min(inner_size - skipped, count - done);
    visit(done, length, offset + skipped * inner_stride);
    done += length;
    offset += outer_stride;
    if (++digit < outer_size) continue;
    digit = 0;
    offset = axis.offset_of(begin + done);
  }
}

bool has_vector_runs(const Axis& axis, std::int64_t count) {
  return axis.stride() == 1 && std::min(axis.inner_size(), count) >= shortest_vector_run;
}

/// F32 in long runs of any stride, which need no list of offsets.
template <Direction Way>
void move_strided(const Matrix& matrix, const Tile& tile, float* buffer, std::int64_t stride) {
  const std::int64_t step = matrix.cols.stride();
  for_each_segment(matrix.cols, tile.col, tile.cols, [&](auto col, auto cols, auto col_offset) {
    for_each_segment(matrix.rows, tile.row, tile.rows, [&](auto first, auto rows, auto offset) {
      for (std::int64_t row = 0; row < rows; ++row) {
        float* memory =
            part_at<float>(matrix.origin, 0) + offset + row * matrix.rows.stride() + col_offset;
        float* values = buffer + (first + row) * stride + col;
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < cols; ++i, memory += step) {
          Way == Direction::read ? values[i] = *memory : * memory = values[i];
        }
      }
    });
  });
}

/// Any layout and type, an element at a time.
template <Direction Way>
void move_scattered(const Matrix& matrix, const Tile& tile, void* buffer, std::int64_t stride) {
  const auto move = element_mover<Way>(matrix.dtype);
  const std::int64_t stored_bytes = element_bytes(matrix.dtype);
  const std::int64_t value_bytes = element_bytes(buffer_type(matrix.dtype));
  std::array<std::int64_t, offsets_at_once> offsets;
  for (std::int64_t col = 0; col < tile.cols; col += offsets_at_once) {
    const std::int64_t count = std::min(offsets_at_once, tile.cols - col);
    list_offsets(matrix.cols, tile.col + col, count, offsets.data());
    for_each_segment(matrix.rows, tile.row, tile.rows, [&](auto first, auto rows, auto offset) {
      for (std::int64_t row = 0; row < rows; ++row) {
        move(matrix.origin + (offset + row * matrix.rows.stride()) * stored_bytes, offsets.data(),
             count, static_cast<std::byte*>(buffer) + ((first + row) * stride + col) * value_bytes);
      }
    });
  }
}

/// Floats that are adjacent along each row.
template <Direction Way>
void move_rows(const FloatCodec& codec, const Matrix& matrix, const Tile& tile, float* buffer,
               std::int64_t stride) {
  const std::int64_t bytes = element_bytes(matrix.dtype);
  for_each_segment(matrix.rows, tile.row, tile.rows, [&](auto row, auto rows, auto row_offset) {
    for_each_segment(matrix.cols, tile.col, tile.cols, [&](auto col, auto cols, auto col_offset) {
      std::byte* memory = matrix.origin + (row_offset + col_offset) * bytes;
      float* values = buffer + row * stride + col;
      if constexpr (Way == Direction::read) {
        codec.widen({memory, matrix.rows.stride(), values, stride, rows, cols});
      } else {
        codec.narrow({values, stride, memory, matrix.rows.stride(), rows, cols});
      }
    });
  });
}

/// Floats that are adjacent down each column: 4 by 4 blocks, and then the edges.
template <Direction Way>
void move_columns(const FloatCodec& codec, const Matrix& matrix, const Tile& tile, float* buffer,
                  std::int64_t stride) {
  const auto move = Way == Direction::read ? codec.read_columns : codec.write_columns;
  const std::int64_t cols = tile.cols / 4 * 4;
  std::array<std::int64_t, offsets_at_once> offsets;
  for_each_segment(matrix.rows, tile.row, tile.rows, [&](auto row, auto length, auto offset) {
    const std::int64_t rows = length / 4 * 4;
    for (std::int64_t col = 0; col < cols; col += offsets_at_once) {
      const std::int64_t count = std::min(offsets_at_once, cols - col);
      list_offsets(matrix.cols, tile.col + col, count, offsets.data());
      move({matrix.origin + offset * element_bytes(matrix.dtype), offsets.data(),
            buffer + row * stride + col, stride, rows, count});
    }
    if (rows == length) return;
    move_scattered<Way>(matrix, {tile.row + row + rows, length - rows, tile.col, cols},
                        buffer + (row + rows) * stride, stride);
  });
  move_scattered<Way>(matrix, {tile.row, tile.rows, tile.col + cols, tile.cols - cols},
                      buffer + cols, stride);
}

template <Direction Way>
void move_tile(const RegionLoops& loops, const Matrix& matrix, const Tile& tile, void* buffer,
               std::int64_t stride) {
  if (tile.cols == 1 && tile.rows > 1 && stride == 1) {
    // A dense column is a row of the transpose.
    return move_tile<Way>(loops, {matrix.origin, matrix.dtype, matrix.cols, matrix.rows},
                          {tile.col, 1, tile.row, tile.rows}, buffer, tile.rows);
  }
  auto* floats = static_cast<float*>(buffer);
  const bool has_codec = is_float(matrix.dtype) && matrix.dtype != DType::f64;
  if (has_codec && has_vector_runs(matrix.cols, tile.cols)) {
    move_rows<Way>(loops.codecs[matrix.dtype], matrix, tile, floats, stride);
  } else if (has_codec && has_vector_runs(matrix.rows, tile.rows)) {
    move_columns<Way>(loops.codecs[matrix.dtype], matrix, tile, floats, stride);
  } else if (matrix.dtype == DType::f32 && matrix.cols.inner_size() >= 2 * shortest_vector_run) {
    move_strided<Way>(matrix, tile, floats, stride);
  } else {
    move_scattered<Way>(matrix, tile, buffer, stride);
  }
}

}  // namespace

// One body serves both directions; a write does not change the buffer.

void read_tile(const RegionLoops& loops, const Matrix& from, const Tile& tile, void* buffer,
               std::int64_t buffer_stride) {
  move_tile<Direction::read>(loops, from, tile, buffer, buffer_stride);
}

void write_tile(const RegionLoops& loops, const Matrix& to, const Tile& tile, const void* buffer,
                std::int64_t buffer_stride) {
  move_tile<Direction::write>(loops, to, tile, const_cast<void*>(buffer), buffer_stride);
}

void read_elements(std::byte* origin, DType dtype, const std::int64_t* offsets, std::int64_t count,
                   void* buffer) {
  element_mover<Direction::read>(dtype)(origin, offsets, count, buffer);
}

void write_elements(std::byte* origin, DType dtype, const std::int64_t* offsets, std::int64_t count,
                    const void* buffer) {
  element_mover<Direction::write>(dtype)(origin, offsets, count, const_cast<void*>(buffer));
}

void queue_tile(const Matrix& matrix, const Tile& tile, PrefetchQueue& queue) {
  if (!has_vector_runs(matrix.cols, tile.cols)) {
    if (!has_vector_runs(matrix.rows, tile.rows)) return;
    return queue_tile({matrix.origin, matrix.dtype, matrix.cols, matrix.rows},
                      {tile.col, tile.cols, tile.row, tile.rows}, queue);
  }
  const std::int64_t bytes = element_bytes(matrix.dtype);
  const std::int64_t stride = matrix.rows.stride() * bytes;
  for_each_segment(matrix.rows, tile.row, tile.rows, [&](auto, auto rows, auto row_offset) {
    for_each_segment(matrix.cols, tile.col, tile.cols, [&](auto, auto cols, auto col_offset) {
      queue.add(matrix.origin + (row_offset + col_offset) * bytes, cols * bytes,
                stride == 0 ? 1 : rows, stride);
    });
  });
}

void list_offsets(const Axis& axis, std::int64_t begin, std::int64_t count, std::int64_t* offsets) {
  const std::int64_t stride = axis.stride();
  for_each_segment(axis, begin, count, [&](auto done, auto length, auto offset) {
    for (std::int64_t i = 0; i < length; ++i) offsets[done + i] = offset + i * stride;
  });
}

bool is_transposed(const Axis& rows, const Axis& cols) {
  return rows.stride() != 0 && std::abs(rows.stride()) < std::abs(cols.stride());
}

}  // namespace warploom::cpu
