#include "base/turns.h"

#include <gtest/gtest.h>

#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

namespace warploom {
namespace {

TEST(Turns, ComeInOrderAndPassOverThoseWhoLeave) {
  constexpr std::chrono::milliseconds interval{1};
  Turns turns;
  std::vector<int> order;
  std::atomic<int> latest = -1;
  {
    std::vector<std::jthread> threads;
    const auto first = turns.take(interval, [] {});
    for (int i = 0; i < 12; ++i) {
      threads.emplace_back([&, i] {
        const auto check = [&] {
          if (latest < i) latest = i;
          if (i == 4) throw std::runtime_error("left");
        };
        try {
          const auto turn = turns.take(interval, check);
          order.push_back(i);
        } catch (const std::runtime_error&) {
          EXPECT_EQ(i, 4);
        }
      });
      while (latest < i) std::this_thread::yield();
    }
  }
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11}));
}

}  // namespace
}  // namespace warploom
