#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/half.h"
#include "base/parallel.h"
#include "formats/blank_weights.h"
#include "formats/quantise_policy.h"
#include "formats/weight_store.h"
#include "warploom/weights.h"

namespace warploom {
namespace {

struct Distribution {
  float mean;
  float deviation;
};

Distribution distribution_of(std::string_view name, const Shape& shape) {
  const bool is_factor = name.ends_with("weight") || name.ends_with("running_var");
  if (shape.size() < 2) return is_factor ? Distribution{1, 0.05F} : Distribution{0, 0.02F};
  const std::int64_t fan_in = formats::holds_experts(name, shape)
                                  ? shape.back()
                                  : element_count({shape.begin() + 1, shape.end()});
  return {0, 1 / std::sqrt(static_cast<float>(fan_in))};
}

/// SplitMix64.
std::uint64_t next_random(std::uint64_t& state) {
  std::uint64_t bits = state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

/// Picks from a table of evenly spaced values that are already in the stored type, so one random
/// number yields four elements and nothing is converted in the loop.
template <typename Element>
void fill(Array& array, Distribution distribution, std::uint64_t state, Element (*narrow)(float)) {
  constexpr std::size_t levels = 4096;
  std::array<Element, levels> table{};
  for (std::size_t i = 0; i < levels; ++i) {
    const float unit = static_cast<float>(2 * i + 1) / levels - 1;  // In (-1, 1), and never zero.
    table[i] = narrow(distribution.mean + unit * std::sqrt(3.0F) * distribution.deviation);
  }
  auto* next = reinterpret_cast<Element*>(array.mutable_bytes().data());
  Element* const end = next + array.size();
  for (; end - next >= 4; next += 4) {
    const std::uint64_t bits = next_random(state);
    next[0] = table[bits % levels];
    next[1] = table[(bits >> 16) % levels];
    next[2] = table[(bits >> 32) % levels];
    next[3] = table[(bits >> 48) % levels];
  }
  while (next != end) *next++ = table[next_random(state) % levels];
}

void fill_floats(Array& array, Distribution distribution, std::uint64_t state) {
  if (array.dtype() == DType::f32) {
    fill<float>(array, distribution, state, [](float value) { return value; });
  } else {
    fill(array, distribution, state, array.dtype() == DType::f16 ? float_to_f16 : float_to_bf16);
  }
}

/// Quantising every value would take minutes, so runs of blocks are copied from a small sample.
void fill_blocks(Array& array, Distribution distribution, std::uint64_t state) {
  const StorageBlock block = block_of(array.dtype());
  constexpr std::size_t starts = 251, run = 8;
  Array floats(DType::f32, {static_cast<std::int64_t>(starts + run), block.elements});
  fill_floats(floats, distribution, next_random(state));
  const Array sample = floats.to(array.dtype());
  for (std::span<std::byte> rest = array.mutable_bytes(); !rest.empty();) {
    const std::size_t count = std::min(run * block.bytes, rest.size());
    std::memcpy(rest.data(), &sample.bytes()[next_random(state) % starts * block.bytes], count);
    rest = rest.subspan(count);
  }
}

void randomise(const std::string& name, formats::StoredWeight& weight,
               std::optional<std::uint64_t> seed) {
  Array& array = weight.array;
  Distribution distribution = distribution_of(name, array.shape());
  const std::uint64_t state = XXH64(name.data(), name.size(), seed.value_or(0));
  if (const float range = formats::scaled_range(array.dtype()); range != 0) {
    weight.scale = Array({}, std::vector{distribution.deviation * 2 / range});
    distribution.deviation = range / 2;
  }
  if (!seed && array.shape().size() > 1) return;
  (is_quantised(array.dtype()) ? fill_blocks : fill_floats)(array, distribution, state);
}

/// Without a seed, the matrices are left untouched.
Weights make_up(const std::map<std::string, Shape>& shapes, DType dtype,
                std::optional<std::uint64_t> seed, const Reporter& reporter) {
  std::optional<formats::QuantisePolicy> policy;
  if (is_quantised(dtype)) {
    policy.emplace(dtype);
  } else if (!is_float(dtype)) {
    reject("random weights need a float type or a quantised one, got {}", to_string(dtype));
  }
  const auto store = std::make_shared<formats::WeightStore>();
  store->origin = "the set of random weights";
  std::vector<std::pair<const std::string, formats::StoredWeight>*> jobs;
  jobs.reserve(shapes.size());
  for (const auto& [name, shape] : shapes) {
    const DType type =
        policy ? policy->choose(name, {DType::f32, shape}).value_or(DType::f32) : dtype;
    jobs.push_back(&*store->weights.emplace(name, formats::StoredWeight{Array(type, shape)}).first);
    if (type == DType::fp8) jobs.back()->second.quantise_to = type;
  }
  if (policy) policy->report(reporter);

  for_each_in_parallel(jobs.size(), 16,
                       [&](std::size_t i) { randomise(jobs[i]->first, jobs[i]->second, seed); });
  return Weights(store);
}

}  // namespace

Weights random_weights(const std::map<std::string, Shape>& shapes, DType dtype, std::uint64_t seed,
                       const Reporter& reporter) {
  return make_up(shapes, dtype, seed, reporter);
}

Weights formats::blank_weights(const std::map<std::string, Shape>& shapes, DType dtype,
                               const Reporter& reporter) {
  return make_up(shapes, dtype, std::nullopt, reporter);
}

}  // namespace warploom
