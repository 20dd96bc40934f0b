#include "warploom/ops/detection.h"

#include <cmath>

#include "ir/array_routines.h"
#include "ir/ops/channels.h"
#include "ir/roi_align.h"
#include "ops/helpers.h"
#include "warploom/ops/shapes.h"

namespace warploom {

using namespace ir;
using namespace ops;

Counted non_max_suppression(const Tensor& boxes, const Tensor& scores,
                            const SuppressionOptions& options) {
  check(scores.rank() == 3 && can_equal(boxes.dims(), Dims{scores.dim(0), scores.dim(2), 4}),
        "non_max_suppression", {boxes, scores},
        "needs boxes [batch, n, 4] and scores [batch, classes, n]");
  const auto number = [](const Operand& x) { return reshape(as_tensor(x, DType::f32), {}); };
  const std::vector<Tensor> halves = chunk(cast(boxes, DType::f32), 2, -1);
  const Tensor a = options.centred ? halves[0] - halves[1] / 2 : halves[0];
  const Tensor b = options.centred ? halves[0] + halves[1] / 2 : halves[1];
  Tensor merits = cast(scores, DType::f32);
  if (options.score_threshold)
    merits = where(merits > number(*options.score_threshold), merits, NAN);
  const Tensor kept = make<Suppression>(
      {concat({minimum(a, b), maximum(a, b)}, -1), merits, number(options.iou_threshold)},
      options.max_per_class);
  const auto [places, count] = nonzero(kept >= 0);
  const Tensor box = where(arange(places.dim(0), DType::i64) < count, gather_nd(kept, places), 0);
  return {concat({slice(places, 1, 0, 2), unsqueeze(box, 1)}, 1), count};
}

Tensor roi_align(const Tensor& x, const Tensor& boxes, const Tensor& images, std::int64_t height,
                 std::int64_t width, const RoiAlignOptions& options) {
  check(x.rank() == 4, "roi_align", {x}, "needs [batch, channels, h, w]");
  Tensor corners = as_f32("roi_align", boxes) * options.spatial_scale;
  if (options.aligned) corners = corners - 0.5;
  const Tensor y = make<RoiAlign>(
      {channels_last(as_f32("roi_align", x)), corners, as_indices("roi_align", images)}, height,
      width, options.samples, options.aligned, options.takes_largest);
  return channels_first(cast(y, x.dtype()));
}

}  // namespace warploom
