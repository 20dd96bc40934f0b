// The choice of kernel for a routine, and the one for custom ops.

#include "backends/cpu/routines.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>

#include "backends/cpu/array_routines.h"
#include "base/fail.h"
#include "ir/bitcast.h"
#include "ir/decomposition.h"
#include "ir/roi_align.h"
#include "ir/threshold.h"

namespace warploom::cpu {
namespace {

using compile::RoutineKernel;

template <typename T>
bool is(const RoutineKernel& kernel) {
  return dynamic_cast<const T*>(kernel.op.get()) != nullptr;
}

class FrameCall final : public CustomCall {
 public:
  FrameCall(const ir::Custom& op, const RoutineKernel& kernel, const Frame& frame)
      : CustomCall(op.input_types, op.output_types), kernel_(kernel), frame_(frame) {}

  void parallel_for(std::int64_t count,
                    const std::function<void(std::int64_t)>& task) const override {
    if (count < 1) return;
    std::atomic<bool> failed = false;
    std::exception_ptr failure;
    frame_.pool->run(count, [&](std::int64_t index, int /*thread*/) {
      try {
        if (!failed) task(index);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

 private:
  std::byte* operand(std::size_t index) const override {
    const std::size_t inputs = kernel_.inputs.size();
    return frame_.origin(index < inputs ? *kernel_.inputs[index] : kernel_.results[index - inputs]);
  }

  const RoutineKernel& kernel_;
  const Frame& frame_;
};

class CustomThunk final : public Thunk {
 public:
  explicit CustomThunk(const RoutineKernel& kernel)
      : kernel_(kernel), op_(static_cast<const ir::Custom&>(*kernel.op)) {}

  std::size_t thread_workspace_bytes() const override { return 0; }

  bool run(const Frame& frame) const override {
    op_.kernel(FrameCall(op_, kernel_, frame));
    return true;
  }

 private:
  const RoutineKernel& kernel_;
  const ir::Custom& op_;
};

std::unique_ptr<Thunk> plan_custom(const RoutineKernel& kernel, const Machine& /*machine*/) {
  return std::make_unique<CustomThunk>(kernel);
}

class BitcastThunk final : public Thunk {
 public:
  explicit BitcastThunk(const RoutineKernel& kernel) : kernel_(kernel) {}

  std::size_t thread_workspace_bytes() const override { return 0; }

  bool run(const Frame& frame) const override {
    const compile::View& result = kernel_.results[0];
    const std::byte* from = frame.origin(*kernel_.inputs[0]);
    std::byte* to = frame.origin(result);
    const auto bytes = TensorType{result.dtype, result.layout.shape()}.bytes();
    for_each_range(frame, static_cast<std::int64_t>(bytes), 1, [=](auto begin, auto end, auto) {
      std::copy(from + begin, from + end, to + begin);
    });
    return true;
  }

 private:
  const RoutineKernel& kernel_;
};

std::unique_ptr<Thunk> plan_bitcast(const RoutineKernel& kernel, const Machine& /*machine*/) {
  return std::make_unique<BitcastThunk>(kernel);
}

struct Implementation {
  bool (*suits)(const RoutineKernel&);
  std::string_view name;
  std::unique_ptr<Thunk> (*plan)(const RoutineKernel&, const Machine&);
};

const Implementation& implementation_of(const RoutineKernel& kernel) {
  static constexpr auto all = std::to_array<Implementation>({
      {is<ir::Recurrence>, "recurrence", plan_recurrence},
      {is<ir::MatrixScan>, "matrix scan", plan_matrix_scan},
      {is<ir::Fourier>, "FFT", plan_fourier},
      {is<ir::Scatter>, "scatter", plan_scatter},
      {is<ir::Argsort>, "sort", plan_argsort},
      {is<ir::PrefixScan>, "prefix scan", plan_prefix_scan},
      {is<ir::Philox>, "Philox", plan_philox},
      {is<ir::Suppression>, "suppression", plan_suppression},
      {is<ir::RoiAlign>, "RoI align", plan_roi_align},
      {is<ir::Threshold>, "threshold", plan_threshold},
      {is<ir::Bitcast>, "byte copy", plan_bitcast},
      {is<ir::Decomposition>, "decomposition", plan_decomposition},
      {is<ir::Custom>, "custom kernel", plan_custom},
  });
  for (const Implementation& each : all) {
    if (each.suits(kernel)) return each;
  }
  fail(ErrorKind::internal, "the CPU has no kernel for {}", kernel.op->name());
}

}  // namespace

std::unique_ptr<Thunk> plan_routine(const RoutineKernel& kernel, const Machine& machine) {
  return implementation_of(kernel).plan(kernel, machine);
}

std::string routine_name(const RoutineKernel& kernel) {
  return std::string(implementation_of(kernel).name);
}

bool all_within(const Frame& frame, const std::optional<compile::View>& view, std::int64_t most) {
  const auto* entries = elements<std::int32_t>(frame, view);
  return !view || std::all_of(entries, entries + view->size(0),
                              [&](std::int32_t entry) { return entry >= 0 && entry <= most; });
}

}  // namespace warploom::cpu
