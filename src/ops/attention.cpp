#include <cmath>
#include <limits>

#include "ir/routine.h"
#include "ir/rules.h"
#include "warploom/ops/attention.h"
#include "warploom/ops/indexing.h"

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

ScanResult linear_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const Tensor& log_decay, const Tensor& state) {
  std::vector<Tensor> inputs{state, queries, keys, values, log_decay, full(log_decay.dims(), 1)};
  for (Tensor& input : inputs) input = as_f32("linear_attention", input);
  inputs.resize(MatrixScan::resume + 1);
  const auto results = make_results(std::make_shared<MatrixScan>(false, false), std::move(inputs));
  return {results[1], results[0]};
}

}  // namespace warploom
