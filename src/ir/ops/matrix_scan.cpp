#include <algorithm>
#include <cmath>

#include "ir/primitives.h"
#include "ir/routine.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {

using namespace ir;

Types MatrixScan::infer(Inputs inputs) const {
  const Tensor &q = inputs[queries], &v = inputs[values], &start = inputs[state];
  require(q.rank() == 4 && v.rank() == 4 && can_equal(q.spec(), inputs[keys].spec()) &&
              can_equal(sub_shape(q.dims(), 0, 2), sub_shape(v.dims(), 0, 2)) &&
              v.dim(2) % q.dim(2) == 0,
          "needs two of [batch, tokens, groups, d] and one [batch, tokens, heads, e], where the "
          "groups divide the heads");
  for (const Operand each : {log_decay, rate}) {
    require_optional(inputs[each], "factors of each head", {DType::f32, sub_shape(v.dims(), 0, 3)});
  }
  require(!inputs[starts] ||
              (inputs[starts].rank() == 1 && v.dim(0) == 1 && inputs[slots] && inputs[lengths]),
          "starts [batch] go with slots and lengths, and with operands of one row");
  const Dim& rows = inputs[starts] ? inputs[starts].dim(0) : v.dim(0);
  for (const Operand each : {lengths, slots, resume, starts}) {
    require_optional(inputs[each], "entries of each row", {DType::i32, {rows}});
  }
  require(in_place ? is_state_version(start) : !inputs[slots] && !inputs[resume],
          "only a state has slots, and can be resumed");
  const Dim& count = in_place && start.rank() > 0 ? start.dim(0) : v.dim(0);
  require(inputs[slots] || can_fit(v.dim(0), count), "{} rows do not fit in {} slots", v.dim(0),
          count);
  const TensorSpec matrices{DType::f32, {count, v.dim(2), q.dim(3), v.dim(3)}};
  require_optional(start, "state", matrices);
  return {matrices, v.spec()};
}

std::vector<Tensor> MatrixScan::of_empty(Inputs inputs) const {
  return {inputs[state] ? inputs[state] : full(infer(inputs)[0].shape, 0), inputs[values]};
}

std::vector<Numbers> MatrixScan::define(Inputs inputs, const std::vector<Numbers>& numbers) const {
  const Shape shape = infer(inputs)[0].shape.numbers();
  const std::int64_t heads = shape[1], d = shape[2], e = shape[3];
  const std::int64_t tokens = inputs[values].dim(1), groups = inputs[keys].dim(2);
  Numbers matrices = numbers[state], output(numbers[values].size());
  matrices.resize(element_count(shape));

  const auto advance = [&](Number* s, std::int64_t token, std::int64_t head) {
    const std::int64_t at = token * heads + head, group = token * groups + head / (heads / groups);
    const Number *q = &numbers[queries][group * d], *k = &numbers[keys][group * d];
    const Number decay = std::exp(numbers[log_decay][at]);
    for (std::int64_t j = 0; j < e; ++j) {
      Number change = numbers[values][at * e + j];
      for (std::int64_t i = 0; i < d; ++i) {
        s[i * e + j] *= decay;
        if (is_delta_rule) change -= s[i * e + j] * k[i];
      }
      for (std::int64_t i = 0; i < d; ++i) {
        s[i * e + j] += numbers[rate][at] * k[i] * change;
        output[at * e + j] += s[i * e + j] * q[i];
      }
    }
  };
  for (std::int64_t row = 0; row < inputs[inputs[starts] ? starts : values].dim(0); ++row) {
    const std::int64_t length = bounded_entry(numbers[lengths], row, tokens, tokens);
    const std::int64_t first = bounded_entry(numbers[starts], row, tokens - length, row * tokens);
    const std::int64_t slot = bounded_entry(numbers[slots], row, shape[0] - 1, row);
    for (std::int64_t head = 0; head < heads && length > 0; ++head) {
      Number* s = &matrices[(slot * heads + head) * d * e];
      if (bounded_entry(numbers[resume], row, 1, 1) == 0) std::fill_n(s, d * e, 0);
      for (std::int64_t t = 0; t < length; ++t) advance(s, first + t, head);
    }
  }
  return {matrices, output};
}

namespace {

/// Rows with tokens would race for a slot that they share, so it is put out of range. That makes
/// the run throw on every device. Other types are left for the type rule to refuse.
Tensor unshared(const Tensor& slots, const Tensor& lengths) {
  if (!slots || slots.rank() != 1 || slots.dim(0) == 1) return slots;
  Tensor shared = equal(unsqueeze(slots, 1), slots);
  if (lengths && lengths.dims() == slots.dims()) shared = logical_and(shared, lengths > 0);
  return where(sum(shared, {1}) > 1, -1, slots);
}

/// `operands` run from the queries to the rate.
ScanResult scan(bool is_delta_rule, const std::vector<Tensor>& operands,
                const ScanOptions& options) {
  const bool in_place = options.state && is_state_version(options.state);
  const auto op = std::make_shared<MatrixScan>(is_delta_rule, in_place);
  if (options.resume && options.resume.dtype() != DType::boolean) {
    reject("{}: `resume` must be booleans, not {}", op->name(), to_string(options.resume.spec()));
  }
  std::vector<Tensor> inputs{in_place ? options.state : as_f32(op->name(), options.state)};
  for (const Tensor& operand : operands) {
    if (!operand) reject("{}: an operand is an absent tensor", op->name());
    inputs.push_back(as_f32(op->name(), operand));
  }
  const Tensor lengths = as_indices(op->name(), options.lengths);
  inputs.insert(inputs.end(), {lengths, unshared(as_indices(op->name(), options.slots), lengths),
                               options.resume ? cast(options.resume, DType::i32) : Tensor(),
                               as_indices(op->name(), options.starts)});
  const std::vector<Tensor> results = make_results(op, std::move(inputs));
  return {.output = results[1], .state = results[0]};
}

}  // namespace

ScanResult mamba2_scan(const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                       const Tensor& c, const ScanOptions& options) {
  if (dt.rank() != 3 || a.dims() != Dims{dt.dim(2)}) {
    reject("mamba2_scan: needs dt [batch, tokens, heads] and a [heads]{}",
           describe_operands(std::vector{dt, a}));
  }
  return scan(false, {c, b, x, as_f32("mamba2_scan", dt) * a, dt}, options);
}

ScanResult gated_delta_rule(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const Tensor& log_decay, const Tensor& beta,
                            const ScanOptions& options) {
  return scan(true, {queries, keys, values, log_decay, beta}, options);
}

}  // namespace warploom
