#include <cmath>

#include "backends/cpu/array_routines.h"

namespace warploom::cpu {
namespace {

using ir::Suppression;

/// Takes a class's candidates from a heap, and compares each only with the boxes kept so far.
class SuppressionThunk final : public Thunk {
 public:
  explicit SuppressionThunk(const compile::RoutineKernel& kernel)
      : kernel_(kernel),
        classes_(kernel.results[0].size(1)),
        limit_(kernel.results[0].size(2)),
        n_(kernel.inputs[Suppression::scores]->size(2)) {
    workspace_.reserve<std::uint64_t>(n_);
  }

  std::size_t thread_workspace_bytes() const override { return workspace_.bytes(); }

  bool run(const Frame& frame) const override {
    const auto rows = [&](std::int64_t begin, std::int64_t end, std::byte* workspace) {
      for (std::int64_t row = begin; row < end; ++row) {
        suppress(frame, row, part_at<std::uint64_t>(workspace, 0));
      }
    };
    for_each_range(frame, kernel_.results[0].size(0) * classes_, 8 * n_, rows);
    return true;
  }

 private:
  void suppress(const Frame& frame, std::int64_t row, std::uint64_t* heap) const {
    const auto operand = [&](int index) { return elements<float>(frame, kernel_.inputs[index]); };
    const float* boxes = operand(Suppression::boxes) + row / classes_ * n_ * 4;
    const float* scores = operand(Suppression::scores) + row * n_;
    const float threshold = *operand(Suppression::threshold);
    std::uint64_t* end = heap;
    // Among equal scores, the complement puts the earlier box on top.
    for (std::uint32_t i = 0; i < n_; ++i) {
      if (!std::isnan(scores[i])) *end++ = std::uint64_t{sort_key(scores[i])} << 32 | ~i;
    }
    std::make_heap(heap, end);
    std::int64_t *kept = result_of<std::int64_t>(frame, kernel_) + row * limit_, count = 0;
    while (end != heap && count < limit_) {
      std::pop_heap(heap, end--);
      const std::int64_t box = ~static_cast<std::uint32_t>(*end);
      const auto hides = [&](std::int64_t other) {
        return ir::overlap_of(boxes + 4 * box, boxes + 4 * other) > threshold;
      };
      if (std::none_of(kept, kept + count, hides)) kept[count++] = box;
    }
    std::fill(kept + count, kept + limit_, -1);
  }

  const compile::RoutineKernel& kernel_;
  std::int64_t classes_, limit_, n_;
  WorkspacePlan workspace_;
};

}  // namespace

std::unique_ptr<Thunk> plan_suppression(const compile::RoutineKernel& kernel,
                                        const Machine& /*machine*/) {
  return std::make_unique<SuppressionThunk>(kernel);
}

}  // namespace warploom::cpu
