#include "ir/threshold.h"

#include <array>
#include <limits>
#include <utility>

#include "backends/cpu/array_routines.h"

namespace warploom::cpu {
namespace {

using ir::Threshold;

struct Candidate {
  float key;
  std::uint32_t weight;
};

/// A radix selection. Each round keeps the entries whose next digit is that of the answer.
float select(std::span<Candidate> entries, std::uint32_t missing) {
  constexpr int digit_bits = 11, digits = 1 << digit_bits;
  for (const int shift : {21, 10, 0}) {
    const auto digit_of = [&](const Candidate& entry) {
      return (sort_key(entry.key) >> shift) % digits;
    };
    std::array<std::uint32_t, digits> sums{};
    for (const Candidate& entry : entries) sums[digit_of(entry)] += entry.weight;
    int digit = digits - 1;
    for (; digit >= 0 && sums[digit] < missing; --digit) missing -= sums[digit];
    if (digit < 0) return -std::numeric_limits<float>::infinity();
    std::size_t kept = 0;
    for (const Candidate entry : entries) {
      entries[kept] = entry;
      kept += std::cmp_equal(digit_of(entry), digit) ? 1 : 0;
    }
    entries = entries.first(kept);
  }
  return entries.front().key;
}

class ThresholdThunk final : public Thunk {
 public:
  explicit ThresholdThunk(const compile::RoutineKernel& kernel)
      : kernel_(kernel), n_(kernel.inputs[Threshold::keys]->size(1)) {}

  std::size_t thread_workspace_bytes() const override { return n_ * sizeof(Candidate); }

  bool run(const Frame& frame) const override {
    frame.pool->run(kernel_.results[0].size(0), [&](std::int64_t row, int thread) {
      result_of<float>(frame, kernel_)[row] =
          find(frame, row, part_at<Candidate>(frame.workspace(thread), 0));
    });
    return true;
  }

 private:
  float find(const Frame& frame, std::int64_t row, Candidate* entries) const {
    const auto floats = [&](Threshold::Operand operand) {
      return elements<float>(frame, kernel_.inputs[operand]);
    };
    const std::uint32_t target = Threshold::whole(floats(Threshold::targets)[row]);
    if (target == 0) return -std::numeric_limits<float>::infinity();
    const float *keys = floats(Threshold::keys), *weights = floats(Threshold::weights);
    std::size_t count = 0;
    for (std::int64_t i = row * n_; i < (row + 1) * n_; ++i) {
      const std::uint32_t weight = weights != nullptr ? Threshold::whole(weights[i]) : 1;
      if (weight > 0) entries[count++] = {keys[i], weight};
    }
    return select({entries, count}, target);
  }

  const compile::RoutineKernel& kernel_;
  std::int64_t n_;
};

}  // namespace

std::unique_ptr<Thunk> plan_threshold(const compile::RoutineKernel& kernel,
                                      const Machine& /*machine*/) {
  return std::make_unique<ThresholdThunk>(kernel);
}

}  // namespace warploom::cpu
