#include "ir/decomposition.h"

#include <new>

#include "backends/cpu/routines.h"

namespace warploom::cpu {
namespace {

/// Threads share the matrices of the batch.
class DecompositionThunk final : public Thunk {
 public:
  explicit DecompositionThunk(const compile::RoutineKernel& kernel)
      : kernel_(kernel), shape_(kernel.inputs[0]->layout.shape()) {}

  std::size_t thread_workspace_bytes() const override { return 0; }

  bool run(const Frame& frame) const override {
    const bool fits = frame.run_checked(shape_[0], [&](std::int64_t item, std::byte*) {
      try {
        factor(frame, item);
        return true;
      } catch (const std::bad_alloc&) {
        return false;
      }
    });
    if (!fits) throw std::bad_alloc();
    return true;
  }

 private:
  void factor(const Frame& frame, std::int64_t item) const {
    const auto part = [&](const compile::View& view) {
      const std::int64_t size = element_count(view.layout.shape()) / shape_[0];
      return std::span(reinterpret_cast<double*>(frame.origin(view)) + item * size, size);
    };
    std::vector<std::span<const double>> operands(kernel_.inputs.size());
    std::vector<std::span<double>> results(kernel_.results.size());
    for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = part(*kernel_.inputs[i]);
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = part(kernel_.results[i]);
    static_cast<const ir::Decomposition&>(*kernel_.op).apply(shape_[1], operands, results);
  }

  const compile::RoutineKernel& kernel_;
  Shape shape_;
};

}  // namespace

std::unique_ptr<Thunk> plan_decomposition(const compile::RoutineKernel& kernel,
                                          const Machine& /*machine*/) {
  return std::make_unique<DecompositionThunk>(kernel);
}

}  // namespace warploom::cpu
