// The draws have PyTorch's distributions, and not its numbers.

#include <cmath>

#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

Tensor uniform(const Call& c) {
  return random_uniform(c.context().random_key(), created_dims(c), c.real("from", 0),
                        c.real("to", 1), c.dtype());
}

Tensor normal(const Call& c) {
  const Tensor centre = c.operand("mean", 0), spread = c.operand("std", 1);
  const bool is_sized = c.has("size") || c.has("self");
  const Dims dims = is_sized ? created_dims(c) : (centre + spread).dims();
  const Tensor draws = random_normal(c.context().random_key(), dims, centre.dtype());
  return c.has("mean") || c.has("std") ? draws * spread + centre : draws;
}

Tensor integers(const Call& c) {
  return random_integers(c.context().random_key(), created_dims(c), c.size("low", 0),
                         c.size("high"), DType::i64);
}

Tensor trials(const Call& c, const Tensor& probability, const Dims& dims) {
  return random_bernoulli(c.context().random_key(), expand(probability, dims));
}

Tensor bernoulli(const Call& c) {
  const bool is_own = c.node().target == "bernoulli";
  return trials(c,
                is_own       ? c.self()
                : c.has("p") ? c["p"].as(DType::f32)
                             : full({}, 0.5),
                c.self().dims());
}

/// The largest of the logits plus Gumbel noise is a draw, and the largest few are distinct draws.
Tensor multinomial(const Call& c) {
  const Tensor logits = log(widened(c.self())), key = c.context().random_key();
  if (!c.flag("replacement"))
    return top_k(logits + random_gumbel(key, logits.dims()), c.size(1)).indices;
  const Tensor each = unsqueeze(logits, -2);
  return random_categorical(key, expand(each, with_size(each.dims(), -2, c.size(1))));
}

/// With the mask. `shared` is how many of the last axes are dropped together.
Tensors dropped(const Call& c, int shared) {
  const Tensor x = c.self();
  const double kept = 1 - c.real("p");
  if (!c.flag("train", true) || kept == 1) return {x, full(x.dims(), 1, DType::boolean)};
  const Tensor mask =
      trials(c, full({}, kept), sub_shape(x.dims(), 0, x.rank() - shared) + Dims(shared, 1));
  return {where(mask, widened(x) / kept, 0), mask};
}

/// What is dropped takes SELU's least value, and the mean and the variance are then restored.
Tensor alpha_dropped(const Call& c, int shared) {
  const double p = c.real("p"), least = -1.7580993408473766;
  if (!c.flag("train") || p == 0) return c.self();
  const double gain = p == 1 ? 0 : 1 / std::sqrt((least * least * p + 1) * (1 - p));
  return (where(dropped(c, shared)[1], widened(c.self()), least) - least * p) * gain;
}

int axes_after_channels(const Call& c) { return std::max(c.self().rank() - 2, 0); }

}  // namespace

Operators random_operators() {
  using enum Sharing;
  return {
      {"rand rand_like uniform", uniform},
      {"randn randn_like normal normal_functional normal.Tensor_float normal.float_Tensor "
       "normal.Tensor_Tensor normal.float_float",
       normal},
      {"randint randint.low randint_like randint_like.low_dtype", integers},
      {"randperm",
       [](const Call& c) { return random_permutation(c.context().random_key(), c.size(0)); }},
      {"bernoulli bernoulli.p bernoulli.float bernoulli.Tensor", bernoulli},
      {"exponential",
       [](const Call& c) {
         return -log1p(-random_uniform(c.context().random_key(), created_dims(c))) /
                c.real("lambd", 1);
       }},
      {"multinomial", multinomial},
      {"native_dropout", [](const Call& c) { return dropped(c, 0); }},
      {"dropout", [](const Call& c) { return dropped(c, 0); }, same_if_possible},
      {"feature_dropout", [](const Call& c) { return dropped(c, axes_after_channels(c)); },
       same_if_possible},
      {"alpha_dropout", [](const Call& c) { return alpha_dropped(c, 0); }, same_if_possible},
      {"feature_alpha_dropout",
       [](const Call& c) { return alpha_dropped(c, axes_after_channels(c)); }, same_if_possible},
  };
}

}  // namespace warploom::torch
