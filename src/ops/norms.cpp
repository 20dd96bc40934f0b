#include "warploom/ops/norms.h"

#include "ops/helpers.h"
#include "warploom/ops/math.h"
#include "warploom/ops/reductions.h"
#include "warploom/ops/shapes.h"

namespace warploom {

using namespace ir;
using namespace ops;

// One scale and one shift, which the compiler can fold into a convolution.
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& gain,
                  const Tensor& bias, double epsilon) {
  check(x.rank() >= 2, "batch_norm", {x}, "needs [batch, channels, ...]");
  const auto parameter = [&](const Tensor& each) {
    check(can_equal(each.dims(), Dims{x.dim(1)}), "batch_norm", {x, each},
          "each parameter must have one element for each channel");
    return widened(each);
  };
  const Tensor unit = rsqrt(parameter(variance) + epsilon);
  const Tensor scale = gain ? parameter(gain) * unit : unit, offset = parameter(mean) * scale;
  const Tensor shift = bias ? parameter(bias) - offset : -offset;
  return rounded_like(x * along(scale, 1, x.rank()) + along(shift, 1, x.rank()), x);
}

Tensor instance_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, double epsilon) {
  check(x.rank() >= 2, "instance_norm", {x}, "needs [batch, channels, ...]");
  return group_norm(x, x.size(1), gain, bias, epsilon);
}

Tensor local_response_norm(const Tensor& x, std::int64_t size, double alpha, double beta,
                           double bias) {
  check(x.rank() >= 2 && size > 0, "local_response_norm", {x},
        "needs [batch, channels, ...] and a size of at least 1");
  const Tensor wide = widened(x);
  const Tensor windows = sliding_windows(pad(square(wide), 1, (size - 1) / 2, size / 2), 1, size);
  return rounded_like(wide * pow(bias + alpha * mean(windows, {2}), -beta), x);
}

Tensor normalise(const Tensor& x, const std::vector<int>& axes, double p, double epsilon) {
  const Tensor wide = widened(x), norm = maximum(vector_norm(wide, axes, true, p), epsilon);
  return rounded_like(where(equal(norm, 0), 0, wide / norm), x);
}

Tensor standardise(const Tensor& x, const std::vector<int>& axes, double epsilon) {
  const Tensor wide = widened(x);
  return rounded_like((wide - mean(wide, axes, true)) / (stddev(wide, axes, true) + epsilon), x);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis, double epsilon) {
  const std::vector<Tensor> both = broadcast({widened(a), widened(b)});
  const auto unit = [&](const Tensor& x) { return normalise(x, {axis}, 2, epsilon); };
  return rounded_like(sum(unit(both[0]) * unit(both[1]), {axis}), a * b);
}

}  // namespace warploom
