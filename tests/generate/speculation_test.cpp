#include "generate/speculation.h"

#include <gtest/gtest.h>

namespace warploom::generate {
namespace {

TEST(GuessCosts, AreHigherWhereEachGuessReadsFurtherExperts) {
  for (const bool is_accelerated : {false, true}) {
    const StepSizes sizes(is_accelerated, 32);
    const GuessCosts dense(sizes, false), routed(sizes, false, {.share = 0.7, .chance = 1.0 / 16});
    Chances even{}, sure{};
    even.fill(0.55);
    sure.fill(0.99);
    EXPECT_GT(dense.best_count(even, 1), 0);
    EXPECT_EQ(routed.best_count(even, 1), 0);
    EXPECT_GT(routed.best_count(sure, 1), 0);
  }
}

}  // namespace
}  // namespace warploom::generate
