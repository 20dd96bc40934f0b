#include "backends/cpu/array_routines.h"

namespace warploom::cpu {
namespace {

template <typename T>
class PhiloxThunk final : public Thunk {
 public:
  explicit PhiloxThunk(const compile::RoutineKernel& kernel) : kernel_(kernel) {}

  std::size_t thread_workspace_bytes() const override { return 0; }

  bool run(const Frame& frame) const override {
    const std::uint64_t key = *elements<std::uint64_t>(frame, kernel_.inputs[0]);
    const auto* counters = elements<std::uint64_t>(frame, kernel_.inputs[1]);
    auto* y = result_of<T>(frame, kernel_);
    for_each_range(frame, kernel_.results[0].size(0), 16, [=](auto begin, auto end, std::byte*) {
      for (auto i = begin; i < end; ++i) {
        const std::array words = ir::philox(key, counters[i]);
        for (std::size_t j = 0; j < words.size(); ++j) {
          y[4 * i + j] = std::is_integral_v<T> ? static_cast<T>(words[j])
                                               : static_cast<T>(ir::fraction_of(words[j]));
        }
      }
    });
    return true;
  }

 private:
  const compile::RoutineKernel& kernel_;
};

}  // namespace

std::unique_ptr<Thunk> plan_philox(const compile::RoutineKernel& kernel,
                                   const Machine& /*machine*/) {
  if (kernel.results[0].dtype == DType::f32) return std::make_unique<PhiloxThunk<float>>(kernel);
  return std::make_unique<PhiloxThunk<std::uint32_t>>(kernel);
}

}  // namespace warploom::cpu
