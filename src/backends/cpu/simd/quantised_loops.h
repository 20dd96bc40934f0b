#pragma once

// The inner loops of matmuls with quantised weights. Strides count elements.

#include <array>
#include <cstddef>
#include <cstdint>

#include "warploom/types.h"

namespace warploom::cpu {

/// The most rows that one pass over a panel serves. Their sums stay in the L1 cache.
constexpr std::int64_t most_band_rows = 64;

/// Puts a row of activations in the form that a product reads. That form is [slices, rows], so that
/// a band of rows is read in one sweep.
struct RowEncoding {
  const float* values = nullptr;
  std::int64_t depth = 0;
  std::byte* band = nullptr;
  std::int64_t row = 0;
  std::int64_t rows = 0;
};

/// The sixteen levels of a format that has a table, as bytes.
struct LevelTable {
  alignas(16) std::array<std::uint32_t, 4> words{};
};

/// Multiplies an encoded band [rows, depth] by panels, each of which gives [rows, panel_cols].
struct QuantisedProduct {
  const std::byte* band = nullptr;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  const std::byte* panel = nullptr;
  float* out = nullptr;
  std::int64_t out_stride = 0;
  /// How many are read side by side. Times `rows`, it is at most `most_band_rows`.
  std::int64_t panels = 1;
  std::int64_t panel_stride = 0;  ///< In bytes.
  std::int64_t out_panel_stride = 0;
  LevelTable levels;
};

/// The loops for one format.
struct FormatLoops {
  std::int64_t slice_depth;  ///< The elements of a row that are encoded together,
  std::int64_t slice_bytes;  ///< and the room that they take.
  void (*encode)(const RowEncoding&);
  void (*multiply)(const QuantisedProduct&);
  bool takes_many_panels;
  LevelTable levels;
};

struct QuantisedLoops {
  std::int64_t panel_cols;
  FormatLoops (*for_format)(DType dtype);
};

/// `target` is one of Highway's target bits.
QuantisedLoops quantised_loops(std::int64_t target);

/// The same with VNNI's four-way dot product, which the CPU must have for that target's vectors.
QuantisedLoops quantised_vnni_loops(std::int64_t target);

/// Those for AVX-512 with VNNI, but with AMX for many rows. The results are the same.
QuantisedLoops quantised_amx_loops();

/// For Arm: with its dot product, and with the mixed signs and the matrix products of i8mm.
QuantisedLoops quantised_sdot_loops();
QuantisedLoops quantised_i8mm_loops();

}  // namespace warploom::cpu
