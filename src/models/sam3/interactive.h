#pragma once

// The tracker on one image: from points, a box or a mask to one object.

#include "models/sam3/scopes.h"
#include "models/sam3/trunk.h"

namespace warploom::sam3 {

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
};

/// The tracker's own pyramid, from the trunk's grid.
Pyramid interactive_levels(const Scopes::Tracker& w, const InteractiveConfig& c,
                           const Tensor& grid);

/// The candidates if `multimask`, and otherwise one mask. Consecutive rows may share an image.
Selection select(const Scopes::Tracker& w, const InteractiveConfig& c, const Pyramid& levels,
                 const Clicks& clicks, bool multimask);

}  // namespace warploom::sam3
