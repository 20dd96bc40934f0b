#include <cmath>

#include "base/fail.h"
#include "ir/guards.h"
#include "warploom/nn.h"

namespace warploom {
namespace {

/// With an axis for the heads.
Tensor for_all_heads(const Tensor& positions) {
  if (positions.rank() != 2 || !is_integer(positions.dtype())) {
    reject("Rotary: needs integer positions [batch, tokens], not {}", to_string(positions.spec()));
  }
  return unsqueeze(positions, 1);
}

std::string table_name(std::string_view slot, std::string_view function) {
  return fmt::format("rope.{}{}{}", slot, slot.empty() ? "" : ".", function);
}

}  // namespace

// Late positions magnify the last bit of a frequency, so each step is rounded to f32.
std::vector<float> rope_frequencies(std::int64_t features, double base) {
  if (features < 2 || features % 2 != 0) {
    reject("Rotary: needs an even feature count, not {}", features);
  }
  if (!(base > 0)) reject("Rotary: needs a positive base, not {}", base);
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < features; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(features);
    frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return frequencies;
}

Rotary Rotary::at(const Tensor& positions, std::int64_t features, double base, RopePairs pairs) {
  const std::vector<float> frequencies = rope_frequencies(features, base);
  return at(positions, constant(Array({features / 2}, frequencies)), pairs);
}

Rotary Rotary::at(const Tensor& positions, const Tensor& frequencies, RopePairs pairs) {
  const Tensor angles = cast(unsqueeze(for_all_heads(positions), -1), DType::f32) * frequencies;
  return {warploom::cos(angles), warploom::sin(angles), pairs};
}

Rotary Rotary::rows(const Tensor& positions, const Tensor& cos, const Tensor& sin,
                    RopePairs pairs) {
  if (cos.rank() != 2 || !ir::can_equal(cos.dims(), sin.dims())) {
    reject("Rotary: needs two tables [positions, pairs], not {} and {}", to_string(cos.dims()),
           to_string(sin.dims()));
  }
  const Tensor indices = for_all_heads(positions);
  return {gather(cos, indices), gather(sin, indices), pairs};
}

Rotary Rotary::in(const Flow& flow, std::string_view slot, RopePairs pairs) {
  return {flow.get(table_name(slot, "cos")), flow.get(table_name(slot, "sin")), pairs};
}

void RopeTables::operator()(Flow& flow) const {
  flow.set(table_name(slot, "cos"), cos).set(table_name(slot, "sin"), sin);
}

}  // namespace warploom
