#include "warploom/ops/random.h"

#include <cmath>
#include <numbers>

#include "ir/array_routines.h"
#include "ops/helpers.h"
#include "warploom/ops/decompositions.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/math.h"
#include "warploom/ops/shapes.h"
#include "warploom/ops/sorting.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

Tensor blocks_of(const Tensor& key, const Tensor& counters, DType dtype) {
  check(is_integer(key.dtype()) && key.rank() == 0, "random", {key},
        "a key is an integer of rank 0");
  return flatten(make<Philox>({cast(key, DType::i64), counters}, dtype));
}

/// i32 words, or f32 fractions.
Tensor draw(const Tensor& key, const Dims& shape, DType dtype) {
  require_valid(shape);
  const Dim count = product(shape);
  const Tensor all = blocks_of(key, arange((count + 3) / 4, DType::i64), dtype);
  return reshape(slice(all, 0, 0, count), shape);
}

/// The first two of words [words, ...] as an i64.
Tensor joined(const Tensor& words) {
  const std::vector<Tensor> halves = unstack(cast(words, DType::i64));
  return halves[0] * (std::int64_t{1} << 32) + halves[1];
}

/// In [0, 1), in the working type of `dtype`.
Tensor fractions(std::string_view op, const Tensor& key, const Dims& shape, DType dtype) {
  check(is_float(dtype), op, {}, "gives floats, not {}", to_string(dtype));
  if (dtype != DType::f64) return draw(key, shape, DType::f32);
  const std::vector<Tensor> parts = unstack(cast(draw(key, Dims{2} + shape, DType::f32), dtype));
  return parts[0] + parts[1] * 0x1p-24;
}

/// The same, but never zero.
Tensor open_fractions(std::string_view op, const Tensor& key, const Dims& shape, DType dtype) {
  return maximum(fractions(op, key, shape, dtype), dtype == DType::f64 ? 0x1p-49 : 0x1p-25);
}

/// -log(u). Just below 1, a GPU's logarithm may be off by more than its value, so a series is used.
Tensor exponential(const Tensor& u) {
  const Tensor t = (1 - u) / (1 + u), s = t * t;
  return where(u > 0.875, t * (2 + s * (2.0 / 3 + s * (2.0 / 5 + s * (2.0 / 7)))), -log(u));
}

}  // namespace

Tensor random_key(std::int64_t seed) { return scalar(seed); }

// Draws count up from zero, so the negative counters are free for keys.
Tensor fold_in(const Tensor& key, const Operand& data) {
  const Tensor number = as_tensor(data, DType::i64);
  check(number.rank() == 0, "fold_in", {key, number}, "the data must have rank 0");
  return joined(blocks_of(key, reshape(-1 - number, {1}), DType::i32));
}

std::vector<Tensor> split_key(const Tensor& key, int count) {
  check(count >= 0, "split_key", {key}, "cannot make {} keys", count);
  std::vector<Tensor> keys(count);
  for (int i = 0; i < count; ++i) keys[i] = fold_in(key, i);
  return keys;
}

Tensor random_bits(const Tensor& key, const Dims& shape) { return draw(key, shape, DType::i32); }

Tensor random_uniform(const Tensor& key, const Dims& shape, double low, double high, DType dtype) {
  return cast(low + (high - low) * fractions("random_uniform", key, shape, dtype), dtype);
}

Tensor random_integers(const Tensor& key, const Dims& shape, const Operand& low,
                       const Operand& high, DType dtype) {
  check(low.number().value_or(-infinity) < high.number().value_or(infinity), "random_integers", {},
        "low must be less than high");
  const Tensor first = as_tensor(low, DType::i64), range = as_tensor(high, DType::i64) - first;
  return cast(first + remainder(joined(random_bits(key, Dims{2} + shape)), range), dtype);
}

// By Box and Muller: a radius and an angle give two values.
Tensor random_normal(const Tensor& key, const Dims& shape, DType dtype) {
  require_valid(shape);
  const Dim count = product(shape);
  const auto u = unstack(open_fractions("random_normal", key, {2, (count + 1) / 2}, dtype));
  const Tensor radius = sqrt(2 * exponential(u[0])), angle = 2 * std::numbers::pi * u[1];
  const Tensor both = concat({radius * cos(angle), radius * sin(angle)}, 0);
  return cast(reshape(slice(both, 0, 0, count), shape), dtype);
}

Tensor random_gumbel(const Tensor& key, const Dims& shape, DType dtype) {
  const Tensor u = open_fractions("random_gumbel", key, shape, dtype);
  return cast(-log(exponential(u)), dtype);
}

Tensor random_laplace(const Tensor& key, const Dims& shape, DType dtype) {
  const Tensor u = open_fractions("random_laplace", key, shape, dtype);
  return cast(where(u < 0.5, log(2 * u), -log(2 - 2 * u)), dtype);
}

Tensor random_truncated_normal(const Tensor& key, const Dims& shape, double low, double high,
                               DType dtype) {
  check(low < high, "random_truncated_normal", {}, "low must be less than high");
  using std::numbers::sqrt2;
  const double a = std::erf(low / sqrt2), b = std::erf(high / sqrt2);
  const Tensor u = open_fractions("random_truncated_normal", key, shape, dtype);
  return cast(clip(sqrt2 * erfinv(a + (b - a) * u), low, high), dtype);
}

Tensor random_multivariate_normal(const Tensor& key, const Tensor& mean, const Tensor& covariance,
                                  const Dims& shape) {
  std::optional<Dims> result;
  if (mean.rank() >= 1 && covariance.rank() >= 2 && can_equal(mean.dim(-1), covariance.dim(-1))) {
    result = broadcast_shapes(mean.dims(), sub_shape(covariance.dims(), 0, -1));
  }
  if (result) result = broadcast_shapes(*result, shape + Dims{1});
  check(result.has_value(), "random_multivariate_normal", {mean, covariance},
        "needs a mean [..., n] and a covariance [..., n, n] that broadcast with {}",
        to_string(shape));
  const auto [values, vectors] = eigh(widened(covariance));
  const Tensor draws = random_normal(key, result.value_or(Dims()), values.dtype());
  return rounded_like(mean + vecdot(vectors, unsqueeze(draws * sqrt(relu(values)), -2)), mean);
}

Tensor random_bernoulli(const Tensor& key, const Tensor& probabilities) {
  const DType dtype = working_type(probabilities.dtype());
  return fractions("random_bernoulli", key, probabilities.dims(), dtype) < probabilities;
}

Tensor random_categorical(const Tensor& key, const Tensor& logits, int axis) {
  return argmax(logits + random_gumbel(key, logits.dims()),
                resolve_axis("random_categorical", logits, axis));
}

Tensor random_permutation(const Tensor& key, const Dim& count) {
  return argsort(joined(random_bits(key, {2, count})));
}

}  // namespace warploom
