#include "ir/roi_align.h"

#include "ir/rules.h"

namespace warploom::ir {

std::string RoiAlign::attributes() const {
  return fmt::format("{}x{} samples={}{}{}", height, width, samples, aligned ? " aligned" : "",
                     takes_largest ? " max" : "");
}

Types RoiAlign::infer(Inputs inputs) const {
  require(inputs[x].dtype() == DType::f32 && inputs[x].rank() == 4 && inputs[boxes].rank() == 2,
          "needs f32 images, and boxes [n, 4]");
  const Dim& n = inputs[boxes].dim(0);
  require_optional(inputs[boxes], "boxes", {DType::f32, {n, 4}});
  require_optional(inputs[images], "images' indices", {DType::i32, {n}});
  require(height > 0 && width > 0 && samples >= 0 && samples <= max_samples,
          "needs a positive size and from 0 to {} samples, not {}", max_samples, attributes());
  return {{DType::f32, {n, height, width, inputs[x].dim(3)}}};
}

std::vector<Numbers> RoiAlign::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const Shape& shape = inputs[x].shape();
  const std::int64_t bins = height * width, count = std::ssize(values[images]) * bins;
  Numbers y(count * shape[3]);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t image = bounded_entry(values[images], i / bins, shape[0] - 1, 0);
    require(pool(&values[x][image * shape[1] * shape[2] * shape[3]], shape,
                 &values[boxes][i / bins * 4], i % bins, &y[i * shape[3]]),
            "box {} is out of range", i / bins);
  }
  return {y};
}

}  // namespace warploom::ir
