#pragma once

// Ops on boxes.

#include <cstdint>
#include <optional>

#include "warploom/ops/indexing.h"

namespace warploom {

struct SuppressionOptions {
  /// A box goes if its intersection over union with a better one that stays is above this.
  Operand iou_threshold = 0.5;
  std::optional<Operand> score_threshold;  ///< Only boxes that score above it count.
  std::int64_t max_per_class = INT64_MAX;
  bool centred = false;  ///< A box is a centre and two sizes, and not two opposite corners.
};

/// Chooses among boxes [batch, n, 4], for each class of scores [batch, classes, n]. A row of the
/// result is i64 (batch, class, box), and within a class the best comes first.
Counted non_max_suppression(const Tensor& boxes, const Tensor& scores,
                            const SuppressionOptions& options = {});

struct RoiAlignOptions {
  double spatial_scale = 1;  ///< What takes the boxes to the pixels of x.
  int samples = 0;           ///< Along each side of a bin; 0 for one in each pixel that it spans.

  /// Pixels' centres are at halves. If false, they are whole, and no box is less than one wide.
  bool aligned = true;
  /// As ONNX's mode "max": the largest of the weighted pixels, in place of the mean of the samples.
  bool takes_largest = false;
};

/// Pools each of the boxes [n, 4], as (x1, y1, x2, y2), from its image in x [batch, channels, h,
/// w]. `images` are integers [n]. The result is [n, channels, height, width].
Tensor roi_align(const Tensor& x, const Tensor& boxes, const Tensor& images, std::int64_t height,
                 std::int64_t width, const RoiAlignOptions& options = {});

}  // namespace warploom
