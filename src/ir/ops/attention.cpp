#include <cmath>
#include <limits>
#include <utility>

#include "ir/composites.h"
#include "ir/routine.h"
#include "ir/rules.h"

namespace warploom {
namespace {

using namespace ir;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// The bias and the key mask, as one bias of rank 4.
Tensor combined_bias(const AttentionOptions& options, const Dims& scores) {
  Tensor bias = options.bias ? widened(options.bias) : Tensor();
  if (bias && !broadcasts_to(bias.dims(), scores)) {
    reject("attention: the bias {} does not broadcast to the scores {}", to_string(bias.dims()),
           to_string(scores));
  }
  if (const Tensor& mask = options.key_mask) {
    const TensorSpec wanted{DType::boolean, {scores[0], scores[3]}};
    if (!can_equal(mask.spec(), wanted)) {
      reject("attention: key_mask must be {}, not {}", to_string(wanted), to_string(mask.spec()));
    }
    bias = where(reshape(mask, {scores[0], 1, 1, scores[3]}), bias ? Operand(bias) : Operand(0),
                 minus_infinity);
  }
  return bias ? reshape(bias, Dims(4 - bias.rank(), 1) + bias.dims()) : bias;
}

/// Like softmax, but a row of nothing but -inf gives zeros. Any `sinks` take their share.
Tensor masked_softmax(const Tensor& scores, const Tensor& sinks) {
  const Tensor peak = maximum(max(scores, {-1}, true), std::numeric_limits<float>::lowest());
  const Tensor weights = exp(scores - peak);
  Tensor total = sum(weights, {-1}, true);
  if (sinks) total = total + exp(reshape(sinks, {-1, 1, 1}) - peak);
  return weights * where(equal(total, 0), 0, 1 / total);
}

/// Gives `index`, but makes the run throw unless it is in [0, most].
Tensor at_most(const Tensor& index, const Dim& most) { return gather(arange(most + 1), index); }

/// The operands of an attention with one row for each token of a ragged batch.
std::vector<Tensor> token_by_token(const Attention& op, std::vector<Tensor> inputs) {
  const Tensor starts = std::exchange(inputs[Attention::query_starts], {});
  const Dim tokens = inputs[Attention::queries].dim(2), rows = starts.dim(0) - 1;
  const Tensor begins = slice(starts, 0, 0, rows), ends = slice(starts, 0, 1, rows + 1);
  const Tensor faults = sum(ends < begins, {0}) + abs(slice(starts, 0, 0, 1)) +
                        abs(slice(starts, 0, rows, rows + 1) - scalar(tokens, DType::i32));
  const Tensor token = arange(tokens) + at_most(faults, 0);
  const Tensor row = sum(unsqueeze(token, 1) >= ends, {1});
  const Dim capacity = inputs[Attention::pages].dim(1) * inputs[Attention::keys].dim(2);
  Tensor lengths = gather(at_most(inputs[Attention::key_lengths], capacity), row);
  if (op.mask != Mask::none) lengths = maximum(lengths - (gather(ends, row) - 1 - token), 0);
  inputs[Attention::key_lengths] = cast(lengths, DType::i32);
  inputs[Attention::pages] = gather(inputs[Attention::pages], row);
  inputs[Attention::queries] = swap_axes(inputs[Attention::queries], 0, 2);
  return inputs;
}

/// Each row's keys or values from their pages, as [batch, kv_heads, keys, features].
Tensor from_pages(const Tensor& cache, const Tensor& pages) {
  return reshape(swap_axes(gather(cache, pages), 1, 2),
                 {pages.dim(0), cache.dim(1), pages.dim(1) * cache.dim(2), cache.dim(3)});
}

void check_scales(const Tensor& x, const Tensor& scales) {
  require(scales ? x.dtype() == DType::i8 : is_float(x.dtype()),
          "needs floats, or keys and values of type i8 with their scales");
  require_optional(scales, "scales", {DType::f32, with_size(x.dims(), 3, 1)});
}

}  // namespace

std::string Attention::attributes() const {
  const std::string text = fmt::format("scale={}", scale);
  if (mask == Mask::sliding_window) return fmt::format("{} window={}", text, window);
  return mask == Mask::causal ? text + " causal" : text;
}

Types Attention::infer(Inputs inputs) const {
  const Tensor &q = inputs[queries], &k = inputs[keys], &v = inputs[values];
  require(is_float(q.dtype()), "needs floats");
  check_scales(k, inputs[key_scales]);
  check_scales(v, inputs[value_scales]);
  require(can_equal(q.dim(3), k.dim(3)), "the queries and keys differ in their number of features");
  require(can_equal(sub_shape(k.dims(), 0, 3), sub_shape(v.dims(), 0, 3)),
          "the keys and values may differ only in their number of features");
  require(can_equal(q.dim(1) % k.dim(1), 0), "{} heads cannot share {} kv heads", q.dim(1),
          k.dim(1));
  require((mask == Mask::sliding_window) == (window > 0) && window >= 0,
          "a positive window goes with Mask::sliding_window and no other mask; it is {}", window);
  require(!inputs[sinks] || can_equal(inputs[sinks].dims(), Dims{q.dim(1)}), "sinks must be [{}]",
          q.dim(1));
  const Tensor& starts = inputs[query_starts];
  require(!starts || (starts.rank() == 1 && q.dim(0) == 1 && inputs[pages]),
          "query_starts [batch + 1] go with pages, and with queries [1, heads, tokens, d]");
  const Dim batch = starts ? starts.dim(0) - 1 : q.dim(0);
  require(!inputs[key_lengths] || can_equal(inputs[key_lengths].dims(), Dims{batch}),
          "key_lengths must be [{}]", batch);
  if (inputs[pages]) {
    require(inputs[pages].rank() == 2 && can_equal(inputs[pages].dim(0), batch),
            "pages must be [{}, n]", batch);
    require(inputs[key_lengths] && !inputs[slots] && !inputs[bias],
            "pages need key_lengths, and cannot go with slots, a bias or a key_mask");
  } else if (const Tensor& table = inputs[slots]) {
    require(table.rank() == 2 && can_equal(table.dim(0), batch) &&
                (table.dim(1) == 1 || can_equal(table.dim(1), k.dim(2))),
            "slots must be [{0}] or [{0}, {1}]", batch, k.dim(2));
  } else {
    require(can_equal(k.dim(0), batch), "{} rows need {} slots of keys", batch, batch);
  }
  return {{q.dtype(), with_size(q.dims(), 3, v.dim(3))}};
}

std::vector<Tensor> Attention::decompose(Inputs inputs) const {
  if (inputs[query_starts]) {
    const std::vector<Tensor> rows = token_by_token(*this, {inputs.begin(), inputs.end()});
    return {swap_axes(decompose(rows)[0], 0, 2)};
  }
  const auto decoded = [&](Operand x, Operand scales) {
    return inputs[scales] ? cast(inputs[x], DType::f32) * inputs[scales] : widened(inputs[x]);
  };
  const Tensor q = widened(inputs[queries]);
  Tensor k = decoded(keys, key_scales), v = decoded(values, value_scales);
  const Dim& batch = q.dim(0);
  const Dim& query_count = q.dim(2);
  const Dim key_count = k.dim(2) * (inputs[pages] ? inputs[pages].dim(1) : Dim(1)),
            kv_heads = k.dim(1);

  const Tensor lengths =
      reshape(inputs[key_lengths] ? at_most(inputs[key_lengths], key_count)
                                  : expand(scalar(key_count, DType::i32), {batch}),
              {batch, 1, 1, 1});
  const Tensor key = arange(key_count);
  Tensor filled = unsqueeze(key, -1) < lengths;
  if (inputs[pages]) {
    if (window > 0) {
      filled = logical_and(filled, unsqueeze(key, -1) > lengths - query_count - window);
    }
    const Tensor seen = max(cast(reshape(filled, {batch, -1, k.dim(2)}), DType::i32), {2}) > 0;
    k = from_pages(k, where(seen, inputs[pages], 0));
    v = from_pages(v, where(seen, inputs[pages], 0));
  } else if (inputs[slots]) {
    const Tensor slot = where(filled, reshape(inputs[slots], {batch, 1, -1, 1}), 0);
    k = take_along(k, slot, 0);
    v = take_along(v, slot, 0);
  }
  if (inputs[key_lengths]) v = where(filled, v, 0);

  Tensor scores = matmul(reshape(q, {batch, kv_heads, -1, q.dim(3)}), swap_axes(k, 2, 3));
  scores = reshape(scores, with_size(q.dims(), 3, key_count)) * scale;
  if (inputs[bias]) scores = scores + inputs[bias];

  const Tensor position = lengths - query_count + unsqueeze(arange(query_count), -1);
  if (inputs[key_lengths]) scores = where(key < lengths, scores, minus_infinity);
  if (mask != Mask::none) scores = where(key <= position, scores, minus_infinity);
  if (mask == Mask::sliding_window && window < key_count) {
    scores = where(key > position - window, scores, minus_infinity);
  }

  const Tensor mixed =
      matmul(reshape(masked_softmax(scores, inputs[sinks]), {batch, kv_heads, -1, key_count}), v);
  return {cast(reshape(mixed, with_size(q.dims(), 3, v.dim(3))), inputs[queries].dtype())};
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  if (queries.rank() != 4 || keys.rank() != 4 || values.rank() != 4) {
    reject("attention: needs [batch, heads, tokens, features] for each operand{}",
           describe_operands(std::vector{queries, keys, values}));
  }
  const Dim& batch = queries.dim(0);
  const auto used_slots = [&](const Tensor& cache) {
    const bool is_whole = !cache || options.slots || options.pages || !can_fit(batch, cache.dim(0));
    return is_whole ? cache : slice(cache, 0, 0, batch);
  };
  Tensor slots = as_indices("attention's slots", options.slots);
  if (slots && slots.rank() == 1) slots = unsqueeze(slots, 1);
  return make<Attention>(
      {queries, used_slots(keys), used_slots(values),
       combined_bias(options, with_size(queries.dims(), 3, keys.dim(2))),
       as_indices("attention's key_lengths", options.key_lengths), slots,
       as_indices("attention's pages", options.pages),
       as_indices("attention's query_starts", options.query_starts), used_slots(options.key_scales),
       used_slots(options.value_scales), options.sinks ? widened(options.sinks) : Tensor()},
      options.mask, options.window,
      options.scale ? *options.scale : 1 / std::sqrt(queries.size(3)));
}

}  // namespace warploom
