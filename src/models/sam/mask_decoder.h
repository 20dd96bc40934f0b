#pragma once

// The prompt encoder and the mask decoder: from points, a box or a mask to one object.

#include "models/sam/blocks.h"

namespace warploom::sam {

/// What a point stands for. A box is its two corners, and every prompt ends in a `not_a_point`.
/// A lower label, such as the reference's padding of -10, gives zeros that are still attended.
enum PointLabel : std::int32_t {
  not_a_point = -1,
  background_point,
  foreground_point,
  first_corner,
  second_corner,
};

struct Clicks {
  Tensor points;  ///< [rows, n, 2]: x and y, in pixels of the resized image.
  Tensor labels;  ///< Integers [rows, n].
  Tensor counts;  ///< Integers [rows]: how many leading points are real. Absent if all are.
  Tensor mask;    ///< Logits [rows, 1, 4 * side, 4 * side], or absent.
};

struct Selection {
  Tensor masks;         ///< Logits [rows, n, 4 * side, 4 * side].
  Tensor scores;        ///< [rows, n]: the IoU that the model expects of each.
  Tensor object_logit;  ///< [rows, 1]: whether there is an object at all.
  Tensor tokens;        ///< [rows, n, width]: what each mask was made from.
};

struct Head {
  /// Finds the codes for places under `body`, whose grid has `side` cells each way.
  Head(const Weights& body, HeadConfig config, std::int64_t side);

  /// Narrows the two finer levels of a neck, as `select` takes them.
  Pyramid narrowed(const Pyramid& levels) const;

  /// The levels for a frame that has no memory, or for a lone image.
  Pyramid without_memory(Pyramid levels) const;

  /// The candidates if `multimask`, and otherwise one mask. Consecutive rows may share an image.
  Selection select(const Pyramid& levels, const Clicks& clicks, bool multimask) const;

  /// Takes every weight, so that one that is wrong is found now.
  void check_weights() const;

  /// Of the mask that `select` takes and of those that it gives.
  std::int64_t mask_side() const { return 4 * side; }

  Weights body;
  Weights point_code, grid_code;  ///< Each holds "positional_embedding".
  HeadConfig config;
  std::int64_t side;
};

/// What stands for no prompt at all, in each of `rows`.
Clicks no_clicks(const Dim& rows);

/// The mask of each row that has the highest score.
Selection best_of(const Selection& candidates);

}  // namespace warploom::sam
