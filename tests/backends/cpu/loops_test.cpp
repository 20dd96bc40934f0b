// What the op suite's tolerances would hide: single values at the extremes, and how weights are
// held.

#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/packing.h"
#include "base/half.h"
#include "support/support.h"

namespace warploom::cpu {
namespace {

using ir::ScalarOp;
using Limits = std::numeric_limits<float>;

class CpuLoops : public testing::TestWithParam<std::size_t> {
 protected:
  std::vector<float> run_map(MapLoop loop, const std::vector<float>& in) const {
    std::vector<float> out(in.size());
    loop({1, std::ssize(in), out.data(), 0, {TileValue{in.data(), 0, true}}});
    return out;
  }

  std::shared_ptr<PackedWeight> pack(const Array& weight, int parts = 1) {
    return pack_weight(weight, parts, machine, pool);
  }

  const Machine machine{supported_loops()[GetParam()], 2, 1 << 20};
  const RegionLoops& region = machine.loops.region;
  ThreadPool pool{2};
};

INSTANTIATE_TEST_SUITE_P(Targets, CpuLoops,
                         testing::Range(std::size_t{0}, supported_loops().size()),
                         [](const auto& info) {
                           return std::string(supported_loops()[info.param].name);
                         });

/// Every order of magnitude, a fine grid where the functions bend, and the special values.
std::vector<float> hard_arguments() {
  std::vector<float> all{Limits::infinity(), Limits::quiet_NaN(), Limits::max(), 88.72F, 88.73F,
                         8388607.5F,         0.49999997F};
  for (std::uint32_t bits = 0; bits < 0x7F800000U; bits += 0x000FFFF1U) {
    all.push_back(std::bit_cast<float>(bits));
  }
  for (int i = 0; i < 3000; ++i) all.push_back(static_cast<float>(i) / 256);
  for (std::size_t i = all.size(); i-- > 0;) all.push_back(-all[i]);
  return all;
}

/// Far into the negative tail, these two magnify the rounding of their own exponent.
double tolerance(ScalarOp op, double x) {
  const bool has_tail = op == ScalarOp::gelu || op == ScalarOp::gelu_tanh;
  return 1e-6 * (has_tail && x < -2 ? x * x / 2 : 1);
}

TEST_P(CpuLoops, FunctionsAreAccurateEverywhere) {
  using enum ScalarOp;
  const std::vector<float> arguments = hard_arguments();
  for (const ScalarOp op :
       {exp, log, sqrt, rsqrt, tanh, erf, sigmoid, silu, gelu, gelu_tanh, floor, ceil, round}) {
    const std::vector<float> results = run_map(region.map(op), arguments);
    // The definition of gelu_tanh cancels in its tail even in f64, and gelu's is flushed to zero.
    const double noise = op == gelu_tanh ? 1e-14 : op == gelu ? 1e-34 : 1e-42;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const ir::Number x = arguments[i];
      const auto expected = static_cast<float>(ir::evaluate(op, DType::f32, {&x, 1}));
      const bool right =
          std::isfinite(expected)
              ? std::abs(results[i] - expected) <=
                    std::abs(expected) * tolerance(op, arguments[i]) + noise
              : results[i] == expected || (std::isnan(results[i]) && std::isnan(expected));
      ASSERT_TRUE(right) << ir::traits(op).name << "(" << arguments[i] << ") gives " << results[i]
                         << ", not " << expected;
    }
  }
}

TEST_P(CpuLoops, RoundingTo16BitsMatchesTheScalarDefinition) {
  std::vector<float> values = hard_arguments();
  // Exactly halfway between neighbours, in each format.
  for (std::uint32_t i = 0; i < 0x10000U; i += 7) {
    values.push_back(std::bit_cast<float>(i << 16 | 0x8000U));
    values.push_back(std::bit_cast<float>(std::bit_cast<std::uint32_t>(f16_to_float(i)) | 0x1000U));
  }
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const std::vector<float> results = run_map(region.codecs[dtype].round, values);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const float expected = dtype == DType::f16 ? f16_to_float(float_to_f16(values[i]))
                                                 : bf16_to_float(float_to_bf16(values[i]));
      ASSERT_TRUE(results[i] == expected || (std::isnan(results[i]) && std::isnan(expected)))
          << values[i] << " as " << to_string(dtype) << " gives " << results[i];
    }
  }
}

TEST_P(CpuLoops, ReductionsKeepANaNInAnyPlace) {
  for (const ir::ReduceOp op : {ir::ReduceOp::min, ir::ReduceOp::max}) {
    for (int place = 0; place < 151; ++place) {
      std::vector<float> values(151, 1.0F);
      values[place] = Limits::quiet_NaN();
      ASSERT_TRUE(std::isnan(region.reduce(op, values.data(), std::ssize(values)))) << place;
    }
  }
}

TEST_P(CpuLoops, WeightsAreNarrowedOnlyIfNothingIsLost) {
  const Array wide = test::random_floats({1, 150, 70}, 1);
  EXPECT_EQ(pack(wide)->layout().dtype, DType::f32);
  EXPECT_EQ(pack(wide.to(DType::bf16))->layout().dtype, DType::bf16);

  Array halves = wide.to(DType::f16).to(DType::f32);
  EXPECT_EQ(pack(halves)->layout().dtype, DType::f16);
  EXPECT_EQ(2 * pack(halves)->size(), pack(wide)->size());
  halves.mutable_values<float>().back() = 1 + Limits::epsilon();
  EXPECT_EQ(pack(halves)->layout().dtype, DType::f32);

  Array beyond_f16 = wide.to(DType::bf16).to(DType::f32);
  beyond_f16.mutable_values<float>().back() = 0x1p20F;
  EXPECT_EQ(pack(beyond_f16)->layout().dtype, DType::bf16);
}

TEST_P(CpuLoops, EachPartStartsANewPanel) {
  const std::int64_t width = machine.loops.matmul.panel_cols;
  const std::int64_t n = width + 3;
  const std::int64_t k = 5;
  const Array weight = test::random_floats({1, 2 * n, k}, 2);
  std::vector<float> expected(4 * k * width);
  for (std::int64_t row = 0; row < 2 * n; ++row) {
    const std::int64_t panel = row / n * 2 + row % n / width;
    for (std::int64_t i = 0; i < k; ++i) {
      expected[(panel * k + i) * width + row % n % width] = weight.values<float>()[row * k + i];
    }
  }
  std::vector<float> panels(expected.size());
  pack(weight, 2)->read(std::as_writable_bytes(std::span(panels)));
  EXPECT_EQ(panels, expected);
}

}  // namespace
}  // namespace warploom::cpu
