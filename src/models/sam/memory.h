#pragma once

// What follows an object from frame to frame: the memory encoder, which turns a mask and its frame
// into a memory, and the memory attention, by which a new frame looks at those.

#include "models/sam/mask_decoder.h"

namespace warploom::sam {

/// What each of `rows` objects remembers. A row has fewer memories than `frames`, since its
/// pointers take the place of the next.
struct Recollection {
  Tensor memories;        ///< [rows, frames, cells, channels]
  Tensor ages;            ///< Integers [rows, frames]: in frames, or 0 for a conditioning frame.
  Tensor memory_counts;   ///< Integers [rows].
  Tensor pointers;        ///< [rows, n, width]
  Tensor distances;       ///< [rows, n]: their ages, over the greatest that is usual.
  Tensor pointer_counts;  ///< Integers [rows].
};

struct MemoryNetwork {
  /// Takes every weight, so that one that is wrong is found now.
  MemoryNetwork(const Head& head, std::int64_t usual_anchors);

  /// From the coarsest map, masks [rows, 1, 16 * side, 16 * side] from 0 to 1, and booleans [rows,
  /// 1] that tell whether each object is in view, to [rows, cells, channels].
  Tensor encode(const Tensor& map, const Tensor& masks, const Tensor& in_view) const;

  /// The coarsest map in the light of each object's past.
  Tensor attend(const Tensor& map, const Recollection& past) const;

  /// An object pointer, [rows, width], from a selection of one mask.
  Tensor pointer_of(const Selection& found) const;
  Tensor unless_absent(const Tensor& in_view, const Tensor& pointer) const;

  /// The mask decoder's prompt for masks [rows, 1, image size, image size] from 0 to 1.
  Tensor mask_prompt(const Tensor& masks) const;

  std::int64_t cells() const { return head.side * head.side; }
  std::int64_t max_pointers() const;

  Head head;
  MemoryConfig config;
};

/// As PyTorch's bilinear interpolation with antialiasing, for maps.
Tensor stretched(const Tensor& map, std::int64_t side);

}  // namespace warploom::sam
