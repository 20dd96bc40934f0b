#include <bit>
#include <cmath>
#include <limits>

#include "ir/routine.h"
#include "ir/rules.h"
#include "warploom/ops/attention.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/math.h"

namespace warploom {

using namespace ir;

AttentionSteps explicit_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                  const ExplicitAttentionOptions& options) {
  // The fused op checks the operands, and knows the shape of the result.
  const Dims shape = attention(queries, keys, values, {.bias = options.bias}).dims();
  const Dims scores = with_size(shape, 3, keys.dim(2));
  const auto by_kv_head = [&](const Tensor& x) {
    return reshape(x, {shape[0], keys.dim(1), shape[1] / keys.dim(1) * shape[2], x.dim(3)});
  };

  AttentionSteps steps;
  steps.scores =
      reshape(matmul(by_kv_head(widened(queries)), swap_axes(widened(keys), 2, 3)), scores) *
      options.scale.value_or(1 / std::sqrt(queries.size(3)));
  const double cap = options.softcap;
  steps.capped = cap > 0 ? tanh(steps.scores / cap) * cap : steps.scores;
  steps.biased = options.bias ? steps.capped + options.bias : steps.capped;

  const Tensor sinks = options.sinks ? reshape(widened(options.sinks), {shape[1], 1, 1}) : Tensor();
  const Tensor peak = maximum(max(steps.biased, {-1}, true),
                              sinks ? Operand(sinks) : std::numeric_limits<float>::lowest());
  const Tensor terms = exp(steps.biased - peak);
  Tensor total = sum(terms, {-1}, true);
  if (sinks) total = total + exp(sinks - peak);
  steps.weights = terms * where(equal(total, 0), 0, 1 / total);
  steps.output =
      cast(reshape(matmul(by_kv_head(steps.weights), widened(values)), shape), queries.dtype());
  return steps;
}

Tensor written_at(const Tensor& cache, const Tensor& values, const Tensor& starts, int axis,
                  bool wraps) {
  axis = resolve_axis("written_at", cache, axis);
  if (axis == 0 || values.rank() != cache.rank() || !is_integer(starts.dtype()) ||
      !can_equal(with_size(values.dims(), axis, 1), with_size(cache.dims(), axis, 1))) {
    reject(
        "written_at: needs integer starts, and values that differ from the cache only along an "
        "axis past the first{}",
        describe_operands(std::vector{cache, values, starts}));
  }
  const Dims ones(cache.rank(), 1);
  const Tensor places = reshape(cast(starts, DType::i64), with_size(ones, 0, cache.dim(0))) +
                        reshape(arange(values.dim(axis)), with_size(ones, axis, values.dim(axis)));
  return put_along(cache, wraps ? places % cache.dim(axis) : places, values, axis);
}

// A scatter would first copy its target. This writes each place once.
Tensor extend_cache(const Tensor& cache, const Tensor& values, const Tensor& starts,
                    const Dim& total) {
  if (values.rank() != 4 || !is_integer(starts.dtype()) ||
      !can_equal(starts.dims(), Dims{values.dim(0)}) ||
      (cache && (cache.rank() != 4 ||
                 !can_equal(with_size(cache.dims(), 2, 1), with_size(values.dims(), 2, 1))))) {
    reject(
        "extend_cache: needs a cache and values [batch, heads, places, d], and integer starts "
        "[batch]{}",
        describe_operands(std::vector{cache, values, starts}));
  }
  const Dim held = cache ? cache.dim(2) : Dim(0), added = max(total - held, 0),
            &tokens = values.dim(2);
  // Looking a start up makes the run throw if its values would not fit.
  const Tensor firsts =
      gather(arange(max(held + added - tokens + 1, 0)), reshape(starts, {values.dim(0), 1, 1, 1}));
  const auto token_at = [&](const Dim& first, const Dim& count) {
    return unsqueeze(arange(count) + first, 1) - firsts;
  };
  const Tensor padded = pad(values, 2, 1, 1);
  const auto latest = [&](const Tensor& token) {
    return take_along(padded, clip(token + 1, 0, tokens + 1), 2);
  };
  Tensor tail = latest(token_at(held, added));
  if (!cache) return tail;
  const Tensor token = token_at(0, held);
  return concat({where(token < 0, cache, latest(token)), tail}, 2);
}

ScanResult linear_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const Tensor& log_decay, const Tensor& state) {
  std::vector<Tensor> inputs{state, queries, keys, values, log_decay, full(log_decay.dims(), 1)};
  for (Tensor& input : inputs) input = as_f32("linear_attention", input);
  inputs.resize(MatrixScan::starts + 1);
  const auto results = make_results(std::make_shared<MatrixScan>(false, false), std::move(inputs));
  return {results[1], results[0]};
}

// Heads past a power of two take every other slope of the next one.
Tensor alibi_bias(std::int64_t heads, const Dim& queries, const Dim& keys) {
  if (heads < 1) reject("alibi_bias: there are {} heads", heads);
  const auto whole = static_cast<double>(std::bit_floor<std::uint64_t>(heads));
  const Tensor head = reshape(arange(heads, DType::f32), {heads, 1, 1});
  const Tensor slopes = pow(2, where(head < whole, head + 1, head - whole + 0.5) * (-8 / whole));
  return -slopes * abs(arange(keys) - unsqueeze(arange(queries) + (keys - queries), 1));
}

Tensor sinusoidal_encoding(const Tensor& positions, std::int64_t features, double base) {
  if (features < 2 || features % 2 != 0) {
    reject("sinusoidal_encoding: needs an even number of features, not {}", features);
  }
  const Tensor wide = unsqueeze(widened(positions), -1);
  const Tensor angles = wide * pow(base, -2 * arange(features / 2, wide.dtype()) / features);
  return concat({sin(angles), cos(angles)}, -1);
}

}  // namespace warploom
