#pragma once

// Weights whose file keeps codes, scales and zero points apart, regrouped into blocks without loss.

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "formats/code_matrix.h"

namespace warploom::formats {

/// Each weight is scale * (code - zero point), with those of its group.
struct GroupedMatrix {
  std::string description;  ///< For errors, such as "the weight \"a\" in m.safetensors".
  Shape shape;              ///< [rows, columns], or [count, rows, columns].
  CodeMatrix codes;         ///< With the rows of all matrices.
  bool is_e4m3 = false;     ///< Or else the codes are integers.

  std::int64_t group_rows = 1;
  std::int64_t groups = 1;  ///< In a row.
  std::int64_t group_columns = 1;
  std::optional<Array> group_of_column;  ///< i32. If it is set, `group_columns` is not used.

  /// Both have a row of `groups` for each group of rows: f32, and u8. Without zero points, the
  /// middle code stands for zero.
  std::function<Array()> scales, zero_points;
  DType stored_scales = DType::f32;
};

/// What lets integers go into GGUF's blocks, which have f16 scales and no zero points. It is found
/// for a whole checkpoint, so that the matrices that will be stacked get one type.
struct BlockFit {
  bool has_half_scales = false;
  bool is_centred = false;
};

BlockFit find_block_fit(std::span<const GroupedMatrix> matrices);

/// The blocks are made at load.
StoredWeight regrouped(GroupedMatrix matrix, BlockFit fit = {});

/// As f32, from floats or from the u8 exponents of E8M0.
Array widened_scales(const StoredWeight& scales);
bool holds_scales(const StoredWeight& scales);

}  // namespace warploom::formats
