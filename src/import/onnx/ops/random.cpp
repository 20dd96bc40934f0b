#include "warploom/ops/random.h"

#include <bit>

#include "import/onnx/operators.h"
#include "warploom/ops/shapes.h"

namespace warploom::onnx {
namespace {

/// A node with a seed gives the same numbers on every run.
Tensor key_of(const Call& call) {
  if (!call.has("seed")) return call.folder.next_random_key();
  return random_key(std::bit_cast<std::int64_t>(call.number("seed", 0)));
}

/// Ops whose names end in "Like" take the shape, and by default the type, of their input.
TensorSpec spec_of(const Call& call) {
  TensorSpec spec =
      call.has(0) ? call[0].spec() : TensorSpec(DType::f32, call.attribute("shape").integers);
  if (call.has("dtype")) spec.dtype = call.dtype("dtype");
  return spec;
}

Tensor normal(const Call& call) {
  const auto [dtype, shape] = spec_of(call);
  require(is_float(dtype), "gives floats, not {}", to_string(dtype));
  const Tensor standard = random_normal(key_of(call), shape, ir::working_type(dtype));
  return cast(standard * call.number("scale", 1) + call.number("mean", 0), dtype);
}

Tensor uniform(const Call& call) {
  const auto [dtype, shape] = spec_of(call);
  return random_uniform(key_of(call), shape, call.number("low", 0), call.number("high", 1), dtype);
}

Tensor multinomial(const Call& call) {
  require(call[0].rank() == 2, "needs logits [batch, classes]");
  const Tensor logits = repeat(unsqueeze(call[0], 1), call.sizes("sample_size", 1, 1)[0], 1);
  return cast(random_categorical(key_of(call), logits),
              call.has("dtype") ? call.dtype("dtype") : DType::i32);
}

}  // namespace

Operators random_operators() {
  using C = const Call&;
  return {
      {"RandomNormal", normal, "dtype mean scale seed shape"},
      {"RandomNormalLike", normal, "dtype mean scale seed"},
      {"RandomUniform", uniform, "dtype high low seed shape"},
      {"RandomUniformLike", uniform, "dtype high low seed"},
      {"Bernoulli", [](C c) { return cast(random_bernoulli(key_of(c), c[0]), spec_of(c).dtype); },
       "dtype seed"},
      {"Multinomial", multinomial, "dtype sample_size seed"},
  };
}

}  // namespace warploom::onnx
