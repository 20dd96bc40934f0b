#pragma once

#include <memory>
#include <span>

#include "backends/cpu/memory.h"
#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// A matmul's quantised weight as [batch, panels, parts] panels, each as simd/quantised_layout.h
/// describes. Zeros fill the last panel of each part.
struct QuantisedPanels {
  /// `shape` is [batch, parts * n, k].
  QuantisedPanels(DType dtype, const Shape& shape, int part_count, const Machine& machine);

  std::int64_t parts;
  std::int64_t n;
  std::int64_t cols;    ///< Of one panel.
  std::int64_t across;  ///< The panels of one part of one batch.
  std::int64_t count;
  std::int64_t panel_bytes = 0;
  std::int64_t blocks;  ///< In a row.
  bool is_expanded =
      false;  ///< The weight stays as it is, and a panel is made each time it is used.
  /// Makes one panel from the weight as its file has it.
  void (*pack)(const QuantisedPanels& panels, const std::byte* weight, std::int64_t panel,
               std::byte* out) = nullptr;
};

std::shared_ptr<HostMemory> pack_quantised(const Array& weight, int parts, const Machine& machine,
                                           ThreadPool& pool);

/// As ir::dequantise, from the panels of a weight [n, depth] that are `panel_cols` wide.
void dequantise_packed(DType dtype, std::byte* panels, std::int64_t panel_cols, std::int64_t depth,
                       std::int64_t first, std::span<float> out);

}  // namespace warploom::cpu
