#include "ops/special.h"

#include <cmath>
#include <numbers>

#include "ops/helpers.h"
#include "warploom/ops/math.h"

namespace warploom::ops {

using std::numbers::pi;

Tensor xlogy(const Tensor& x, const Tensor& y) {
  return where(logical_and(equal(x, 0), equal(y, y)), 0, x * log(y));
}

// Far from zero, Laplace's continued fraction converges quickly.
Tensor erfc(const Tensor& x) {
  Tensor fraction = x;
  for (int term = x.dtype() == DType::f64 ? 60 : 16; term > 0; --term)
    fraction = x + term / 2.0 / fraction;
  return where(x < 2, 1 - erf(x), exp(-x * x) / (fraction * std::sqrt(pi)));
}

// Stirling's series, once the argument has been stepped up to where that is exact, and reflected.
Tensor lgamma(const Tensor& x) {
  constexpr int steps = 8;
  const Tensor positive = where(x < 0.5, 1 - x, x), is_small = positive < steps;
  Tensor rising = positive;
  for (int step = 1; step < steps; ++step) rising = rising * (positive + step);
  const Tensor z = where(is_small, positive + steps, positive), w = 1 / (z * z);
  const Tensor series =
      (1.0 / 12 - w * (1.0 / 360 - w * (1.0 / 1260 - w * (1.0 / 1680 - w / 1188)))) / z;
  const Tensor y =
      (z - 0.5) * log(z) - z + std::log(2 * pi) / 2 + series - where(is_small, log(rising), 0);
  const Tensor reflected = std::log(pi) - log(abs(sin((x - round(x)) * pi))) - y;
  return where(isinf(x), infinity, where(x < 0.5, reflected, y));
}

}  // namespace warploom::ops
