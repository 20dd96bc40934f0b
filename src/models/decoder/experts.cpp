#include "models/decoder/experts.h"

#include "ir/composites.h"
#include "models/common/loading.h"
#include "warploom/ops/indexed_matmul.h"
#include "warploom/ops/sorting.h"

namespace warploom::decoder {
namespace {

/// One of the matrices of all experts. `alias` is Mixtral's name for it.
struct Projection {
  std::string_view name, alias;
};

bool has_each_apart(const Weights& w, const Projection& projection) {
  return (w / 0 / projection.name).contains("weight") ||
         (w / 0 / projection.alias).contains("weight");
}

Tensor stack_of(const Weights& w, const Projection& projection, const Shape& shape) {
  if (!has_each_apart(w, projection)) {
    return w.contains(projection.name) ? w.tensor(projection.name, shape)
                                       : (w / projection.name).tensor("weight", shape);
  }
  const bool is_named = (w / 0 / projection.name).contains("weight");
  std::vector<Tensor> each(shape[0]);
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    each[i] = (w / i / (is_named ? projection.name : projection.alias))
                  .tensor("weight", {shape[1], shape[2]});
  }
  return ir::stack_weights(each, {shape[0], shape[1]});
}

}  // namespace

Experts Experts::read(const Config& config, const Keys& keys, DecoderConfig& c) const {
  constexpr std::int64_t most = 1 << 16;
  Experts sizes = *this;
  sizes.count = read_size(config, config.contains(keys.count) ? keys.count : "num_local_experts",
                          count, most);
  sizes.chosen = read_size(config, keys.chosen, chosen, sizes.count);
  sizes.hidden = read_size(config, keys.hidden, hidden);
  c.experts = static_cast<const ExpertSizes&>(sizes);
  return sizes;
}

Routing Experts::likeliest(const Tensor& logits, bool among_chosen) const {
  const TopK top = top_k(logits, chosen);
  return {top.indices,
          among_chosen ? softmax(top.values) : take_along(softmax(logits), top.indices, -1)};
}

Tensor Experts::operator()(const Blocks& own, const Tensor& x, const Routing& routing) const {
  const Weights& w = own.weights;
  const auto project = [&](const Projection& projection, const Tensor& rows, std::int64_t out) {
    Tensor y =
        gather_linear(rows, stack_of(w, projection, {count, out, rows.size(-1)}), routing.experts);
    if (!has_biases) return y;
    const Tensor bias = (w / projection.name).tensor("bias", {count, out});
    return y + unsqueeze(gather(bias, routing.experts), -2);
  };
  const Tensor rows = unsqueeze(unsqueeze(x, -2), -2);
  Tensor gate, up;
  if (constexpr Projection apart{"gate_proj", "w1"};
      w.contains("gate_proj.weight") || has_each_apart(w, apart)) {
    gate = project(apart, rows, hidden);
    up = project({"up_proj", "w3"}, rows, hidden);
  } else if (w.contains("paired_proj.weight")) {
    const Tensor pairs = project({"paired_proj"}, rows, 2 * hidden);
    gate = slice(pairs, -1, 0, 2 * hidden, 2);
    up = slice(pairs, -1, 1, 2 * hidden, 2);
  } else {
    const Tensor halves = project({"gate_up_proj"}, rows, 2 * hidden);
    gate = slice(halves, -1, 0, hidden);
    up = slice(halves, -1, hidden, 2 * hidden);
  }
  const Tensor inner = combine ? combine(gate, up) : activation_named(own.c.activation)(gate) * up;
  const Tensor results = project({"down_proj", "w2"}, inner, x.size(-1));

  // As terms, not as a reduction, they are added along the rows in which they lie.
  const auto term = [&](std::int64_t i) {
    return reshape(slice(results, -3, i, i + 1), x.dims()) * slice(routing.shares, -1, i, i + 1);
  };
  Tensor total = term(0);
  for (std::int64_t i = 1; i < chosen; ++i) total = total + term(i);
  return total;
}

}  // namespace warploom::decoder
