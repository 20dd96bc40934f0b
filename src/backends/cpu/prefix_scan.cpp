#include <array>
#include <cmath>

#include "backends/cpu/array_routines.h"

namespace warploom::cpu {
namespace {

using compile::RoutineKernel;
using ir::PrefixScan;

double log_add_exp(double a, double b) {
  const double peak = combined<ir::ScalarOp::max>(a, b);
  return std::isinf(peak) ? peak : peak + std::log1p(std::exp(-std::abs(a - b)));
}

/// Floats accumulate in f64, so that the error does not grow with the length.
template <typename T, typename Total, Total (*combine)(Total, Total)>
class PrefixScanThunk final : public Thunk {
  static constexpr std::int64_t band = 256;

 public:
  explicit PrefixScanThunk(const RoutineKernel& kernel)
      : kernel_(kernel),
        op_(static_cast<const PrefixScan&>(*kernel.op)),
        n_(kernel.results[0].size(1)),
        inner_(kernel.results[0].size(2)),
        neutral_(static_cast<Total>(op_.neutral(kernel.results[0].dtype))) {}

  std::size_t thread_workspace_bytes() const override { return 0; }

  bool run(const Frame& frame) const override {
    const T* x = elements<T>(frame, kernel_.inputs[0]);
    T* y = result_of<T>(frame, kernel_);
    const std::int64_t bands = ceil_div(inner_, band);
    const auto scan_bands = [&](std::int64_t begin, std::int64_t end, std::byte* /*workspace*/) {
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t first = task % bands * band;
        const std::int64_t at = (task / bands * n_ + (op_.reverse ? n_ - 1 : 0)) * inner_ + first;
        if (inner_ == 1) {
          scan<1>(x + at, y + at, 1);
        } else {
          scan<band>(x + at, y + at, std::min(band, inner_ - first));
        }
      }
    };
    for_each_range(frame, kernel_.results[0].size(0) * bands, n_ * std::min(inner_, band),
                   scan_bands);
    return true;
  }

 private:
  /// A single total stays in a register.
  template <std::int64_t most>
  void scan(const T* x, T* y, std::int64_t width) const {
    if (most == 1) width = 1;
    const std::int64_t step = op_.reverse ? -inner_ : inner_, lag = op_.exclusive ? 1 : 0, n = n_;
    std::array<Total, most> totals;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (std::int64_t i = 0; i < width; ++i) y[i] = static_cast<T>(totals[i] = neutral_);
    for (std::int64_t j = lag; j < n; ++j) {
      for (std::int64_t i = 0; i < width; ++i) {
        totals[i] = combine(totals[i], x[(j - lag) * step + i]);
        y[j * step + i] = static_cast<T>(totals[i]);
      }
    }
  }

  const RoutineKernel& kernel_;
  const PrefixScan& op_;
  std::int64_t n_, inner_;
  Total neutral_;
};

template <typename T, typename Total>
std::unique_ptr<Thunk> plan(const RoutineKernel& kernel) {
  using enum ir::ScalarOp;
  using Kind = PrefixScan::Kind;
  const Kind kind = static_cast<const PrefixScan&>(*kernel.op).kind;
  const auto with = [&]<Total (*combine)(Total, Total)>() -> std::unique_ptr<Thunk> {
    return std::make_unique<PrefixScanThunk<T, Total, combine>>(kernel);
  };
  if constexpr (std::is_floating_point_v<T>) {
    if (kind == Kind::logsumexp) return with.template operator()<log_add_exp>();
  }
  switch (kind) {
    case Kind::sum: return with.template operator()<combined<add, Total>>();
    case Kind::product: return with.template operator()<combined<mul, Total>>();
    case Kind::min: return with.template operator()<combined<min, Total>>();
    default: return with.template operator()<combined<max, Total>>();
  }
}

}  // namespace

std::unique_ptr<Thunk> plan_prefix_scan(const RoutineKernel& kernel, const Machine& /*machine*/) {
  switch (kernel.results[0].dtype) {
    case DType::f32: return plan<float, double>(kernel);
    case DType::f64: return plan<double, double>(kernel);
    default: return plan<std::int64_t, std::int64_t>(kernel);
  }
}

}  // namespace warploom::cpu
