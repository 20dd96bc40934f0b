#include "models/common/logit_math.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/support.h"

namespace warploom {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

TEST(LogitMath, AgreesWithScalarFormulasAtEveryLength) {
  for (const std::int64_t size : {1, 7, 33, 100, 51866}) {
    Array array = test::random_floats({size}, size, 8);
    const std::span<float> x = array.mutable_values<float>();
    const auto largest = std::ranges::max_element(x);
    double sum = 0;
    for (const double value : x) sum += std::exp(value);
    EXPECT_EQ(max_of(x), *largest);
    EXPECT_NEAR(*largest + std::log(sum_exp(x, *largest)), std::log(sum), 1e-5);
    EXPECT_EQ(find_above(x, std::nextafter(*largest, -infinity)), largest - x.begin());
    EXPECT_EQ(find_above(x, *largest), size);
    EXPECT_TRUE(all_finite(x));
    for (const float bad : {infinity, -infinity, std::nanf("")}) {
      for (float* place : {&x.front(), &x.back()}) {
        *place = bad;
        EXPECT_FALSE(all_finite(x));
        *place = 0;
      }
    }
  }
}

}  // namespace
}  // namespace warploom
