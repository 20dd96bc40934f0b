#include "backends/gpu_common/routines.h"

#include <algorithm>

#include "backends/gpu_common/planners.h"
#include "compile/program.h"
#include "ir/bitcast.h"
#include "ir/roi_align.h"
#include "ir/threshold.h"

namespace warploom::gpu {
namespace {

// Each token of a recurrence is a launch, and a driver takes a while to record one.
constexpr std::int64_t max_tokens = 1 << 14;

LaunchPlan plan_philox(const RoutineKernel& kernel) {
  const std::int64_t count = kernel.results[0].size(0);
  return {"Philox",
          {{.name = "philox",
            .source = fmt::format("#define FRACTIONS {:d}\n{}", is_float(kernel.results[0].dtype),
                                  kernel_text::philox),
            .arrays = {{"key", *kernel.inputs[0]},
                       {"counters", *kernel.inputs[1]},
                       {"words", kernel.results[0]}},
            .sizes = {{"count", count}},
            .threads = count}}};
}

LaunchPlan plan_roi_align(const ir::RoiAlign& op, const RoutineKernel& kernel) {
  const View &x = *kernel.inputs[ir::RoiAlign::x], &y = kernel.results[0];
  const std::int64_t taps =
      std::int64_t{2} * (op.samples > 0 ? op.samples : ir::RoiAlign::max_samples);
  return {"RoI align",
          {{.name = "roi_align",
            .source = kernel_text::roi_align,
            .arrays = {{"source", x},
                       {"boxes", *kernel.inputs[ir::RoiAlign::boxes]},
                       {"images", *kernel.inputs[ir::RoiAlign::images]},
                       {"result", y}},
            .sizes = {{"batch", x.size(0)},
                      {"rows", x.size(1)},
                      {"columns", x.size(2)},
                      {"channels", x.size(3)},
                      {"n", y.size(0)},
                      {"height", op.height},
                      {"width", op.width},
                      {"samples", op.samples},
                      {"max_samples", ir::RoiAlign::max_samples},
                      {"aligned", op.aligned},
                      {"takes_largest", op.takes_largest}},
            .threads = element_count(y.layout.shape()),
            .trips = (taps + 2) * (taps + 2)}}};
}

LaunchPlan plan_bitcast(const RoutineKernel& kernel) {
  const View &x = *kernel.inputs[0], &y = kernel.results[0];
  const auto width = [](DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); };
  const auto in_words = [&](const View& view) {
    return view.offset() * width(view.dtype) % 4 == 0;
  };
  const bool has_words = std::max(width(x.dtype), width(y.dtype)) >= 4;
  const DType unit = has_words && in_words(x) && in_words(y) ? DType::i32 : DType::u8;
  const std::int64_t count = element_count(y.layout.shape()) * width(y.dtype) / width(unit);
  const auto in_units = [&](const View& view) {
    const std::int64_t offset = view.offset() * width(view.dtype) / width(unit);
    return View{view.storage, unit, {offset, {compile::Axis(count, 1)}}};
  };
  return {"byte copy",
          {{.name = "copy",
            .source = kernel_text::copy,
            .arrays = {{"source", in_units(x)}, {"result", in_units(y)}},
            .sizes = {{"count", count}},
            .threads = count}}};
}

template <typename T>
const T* as(const RoutineKernel& kernel) {
  return dynamic_cast<const T*>(kernel.op.get());
}

}  // namespace

std::int64_t Launch::reach() const {
  std::int64_t most = threads + group_threads;
  for (const auto& [name, view] : arrays) {
    const std::int64_t end = view.layout.offset + element_count(view.layout.shape());
    most = std::max(most, end * static_cast<std::int64_t>(size_of(view.dtype)));
  }
  return most;
}

View LaunchPlan::scratch(DType dtype, std::int64_t count) {
  View view{compile::no_storage, dtype, compile::Layout::dense({count})};
  view.layout.offset = static_cast<std::int64_t>(workspace_bytes / size_of(dtype));
  workspace_bytes += round_up(std::max<std::int64_t>(count, 1) * size_of(dtype), 256);
  return view;
}

std::optional<LaunchPlan> plan_routine(const RoutineKernel& kernel) {
  if (as<ir::Bitcast>(kernel) != nullptr) return plan_bitcast(kernel);
  if (compile::has_cpu_only_type(kernel)) return std::nullopt;
  const auto fits = [&](int operand, int axis, std::int64_t most = ir::max_sorted_size) {
    return kernel.inputs[operand]->size(axis) <= most;
  };
  if (const auto* op = as<ir::Argsort>(kernel); op != nullptr && fits(0, 1)) {
    return plan_argsort(*op, kernel);
  }
  if (const auto* op = as<ir::Scatter>(kernel); op != nullptr && fits(0, 1) && fits(1, 1)) {
    return plan_scatter(*op, kernel);
  }
  if (const auto* op = as<ir::Recurrence>(kernel); op != nullptr && fits(0, 1, max_tokens)) {
    return plan_recurrence(*op, kernel);
  }
  if (const auto* op = as<ir::PrefixScan>(kernel)) return plan_prefix_scan(*op, kernel);
  if (const auto* op = as<ir::RoiAlign>(kernel)) return plan_roi_align(*op, kernel);
  if (as<ir::Suppression>(kernel) != nullptr) return plan_suppression(kernel);
  if (as<ir::Threshold>(kernel) != nullptr) return plan_threshold(kernel);
  if (as<ir::Philox>(kernel) != nullptr) return plan_philox(kernel);
  if (as<ir::Fourier>(kernel) != nullptr) return plan_fourier(kernel);
  return std::nullopt;
}

}  // namespace warploom::gpu
