#pragma once

// The graphs that a tracker runs, each on a batch of "rows" objects. Their memories are in a bank
// of "slots" on the device, in bf16 as the reference keeps them.

#include "models/common/functions.h"
#include "models/sam/memory.h"

namespace warploom::sam {

class Model;

/// How the logits of a mask become what the memory encoder sees.
enum MaskUse : std::int64_t {
  soft_mask,     ///< Stretched to the image's size and then to the encoder's, with a sigmoid.
  hard_mask,     ///< The same, with a threshold.
  settled_mask,  ///< Stretched to the encoder's size at once, with a sigmoid.
};

/// Thread-safe. The first three stages give "masks", "pointer" and "presence".
class VideoStages {
 public:
  VideoStages(const Model& model, MemoryNetwork network);
  VideoStages(const VideoStages&) = delete;
  VideoStages& operator=(const VideoStages&) = delete;

  TensorType bank_type(std::int64_t slots) const;

  const MemoryNetwork network;

  /// From the bank and the fields of a Recollection, with "places" [rows, "frames"] in the bank for
  /// its memories. The form is whether there is a PointList, and whether the best of several masks
  /// is taken.
  Functions<bool, bool> follow;

  /// From a PointList alone. The form is as the second of those.
  Functions<bool> start;

  /// From "logits" [rows, side, side] that are taken as they are. The form is that side.
  Functions<std::int64_t> adopt;

  /// Writes the memories of "logits", likewise, and "in_view" to their "places" in the bank.
  Functions<std::int64_t, MaskUse> remember;

  /// From "logits" of the mask decoder's size to bits; see threshold_on_canvas.
  Functions<> draw;

 private:
  Graph follow_graph(bool has_clicks, bool multimask) const;
  Graph start_graph(bool multimask) const;
  Graph adopt_graph(std::int64_t side) const;
  Graph remember_graph(std::int64_t side, MaskUse use) const;
  Graph draw_graph() const;

  Graph predict(const Pyramid& levels, const Clicks& clicks, bool multimask) const;
  Dims bank_shape(const Dim& slots) const;

  const Model& model_;
};

}  // namespace warploom::sam
