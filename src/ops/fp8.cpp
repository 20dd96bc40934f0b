#include <cmath>
#include <limits>

#include "ops/helpers.h"
#include "warploom/ops/math.h"
#include "warploom/ops/quantised.h"
#include "warploom/ops/sorting.h"

namespace warploom {
namespace {

constexpr int nan_code = 127, sign_bit = 128;

/// The value of each code below the sign bit. They rise.
Tensor magnitudes() {
  std::vector<float> values(sign_bit, std::numeric_limits<float>::quiet_NaN());
  for (int code = 0; code < nan_code; ++code) {
    const int exponent = code / 8, significand = code % 8 + (exponent > 0 ? 8 : 0);
    values[code] = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 10);
  }
  return constant(Array({sign_bit}, values));
}

}  // namespace

Tensor to_fp8(const Tensor& x) {
  const Tensor wide = ir::widened(x), size = abs(wide), values = cast(magnitudes(), wide.dtype());
  const Tensor halfway = (slice(values, 0, 0, nan_code - 1) + slice(values, 0, 1, nan_code)) / 2;
  const Tensor down = searchsorted(halfway, size), up = searchsorted(halfway, size, true);
  const Tensor code = where(isnan(wide), nan_code, where(equal(down % 2, 0), down, up));
  return cast(code + where(logical_or(wide < 0, 1 / wide < 0), sign_bit, 0), DType::u8);
}

Tensor from_fp8(const Tensor& codes) {
  ops::check(codes.dtype() == DType::u8, "from_fp8", {codes}, "needs u8 codes");
  const Tensor values = magnitudes();
  return gather(concat({values, -values}, 0), cast(codes, DType::i32));
}

}  // namespace warploom
