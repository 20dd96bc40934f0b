#include "ir/roi_align.h"

#include "backends/cpu/array_routines.h"

namespace warploom::cpu {
namespace {

using ir::RoiAlign;

class RoiAlignThunk final : public Thunk {
 public:
  explicit RoiAlignThunk(const compile::RoutineKernel& kernel)
      : kernel_(kernel),
        op_(static_cast<const RoiAlign&>(*kernel.op)),
        shape_(kernel.inputs[RoiAlign::x]->layout.shape()) {}

  std::size_t thread_workspace_bytes() const override { return 0; }

  bool run(const Frame& frame) const override {
    if (!all_within(frame, kernel_.inputs[RoiAlign::images], shape_[0] - 1)) return false;
    const auto* x = elements<float>(frame, kernel_.inputs[RoiAlign::x]);
    const auto* boxes = elements<float>(frame, kernel_.inputs[RoiAlign::boxes]);
    const auto* images = elements<std::int32_t>(frame, kernel_.inputs[RoiAlign::images]);
    auto* y = result_of<float>(frame, kernel_);
    const std::int64_t bins = op_.height * op_.width, channels = shape_[3];
    std::atomic<bool> good = true;
    const auto pool_bins = [&](std::int64_t begin, std::int64_t end, std::byte* /*workspace*/) {
      for (std::int64_t i = begin; i < end; ++i) {
        const float* image = x + images[i / bins] * shape_[1] * shape_[2] * channels;
        if (!op_.pool(image, shape_, boxes + i / bins * 4, i % bins, y + i * channels))
          good = false;
      }
    };
    for_each_range(frame, kernel_.results[0].size(0) * bins, 16 * channels, pool_bins);
    return good;
  }

 private:
  const compile::RoutineKernel& kernel_;
  const RoiAlign& op_;
  Shape shape_;
};

}  // namespace

std::unique_ptr<Thunk> plan_roi_align(const compile::RoutineKernel& kernel,
                                      const Machine& /*machine*/) {
  return std::make_unique<RoiAlignThunk>(kernel);
}

}  // namespace warploom::cpu
