#include <algorithm>
#include <bit>
#include <numbers>
#include <utility>

#include "backends/cpu/routines.h"
#include "backends/cpu/simd/fourier_loops.h"

namespace warploom::cpu {
namespace {

/// exp(-2 pi i part / whole), exactly at half turns.
std::complex<double> turn(std::int64_t part, std::int64_t whole) {
  if (2 * part == whole) return -1;
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(part) / whole);
}

/// The least length from n on that has no prime factor above 5.
std::int64_t smooth_length(std::int64_t n) {
  std::int64_t best = 2 * n;
  for (std::int64_t fives = 1; fives < best; fives *= 5) {
    for (std::int64_t odd = fives; odd < best; odd *= 3) {
      const auto twos = std::bit_ceil(static_cast<std::uint64_t>(ceil_div(n, odd)));
      best = std::min(best, odd * static_cast<std::int64_t>(twos));
    }
  }
  return best;
}

/// For complex rows of a smooth length.
template <typename Real>
FourierPlan<Real> smooth_plan(std::int64_t n) {
  FourierPlan<Real> plan{.length = n, .points = n, .padded = n};
  const auto add_pass = [&](int radix) {
    plan.passes.push_back({radix, {}});
    for (std::int64_t i = 0; i < n / radix; ++i) {
      for (int j = 1; j < radix; ++j) plan.passes.back().twiddles.emplace_back(turn(i * j, n));
    }
    n /= radix;
  };
  // With an even pass last, the middle bin meets no twiddle, and so is exactly real for real rows.
  const int twos = std::countr_zero(static_cast<std::uint64_t>(n));
  const int last = twos == 0 ? 1 : twos % 2 == 0 ? 4 : 2;
  for (const int radix : {4, 3, 5}) {
    while (n / last % radix == 0) add_pass(radix);
  }
  if (last > 1) add_pass(last);
  return plan;
}

template <typename Real>
FourierPlan<Real> chirp_plan(std::int64_t n, FourierLoop<Real> loop) {
  const std::int64_t padded = smooth_length(2 * n - 1);
  FourierPlan<Real> plan = smooth_plan<Real>(padded);
  std::vector<std::complex<Real>> chirp(n), filter(padded), response(padded);
  for (std::int64_t i = 0; i < n; ++i) {
    chirp[i] = turn(i * i % (2 * n), 2 * n);
    filter[i] = filter[(padded - i) % padded] = std::conj(chirp[i]) / static_cast<Real>(padded);
  }
  std::vector<Real> scratch(plan.scratch_count(1));
  loop(plan, 1, reinterpret_cast<const Real*>(filter.data()),
       reinterpret_cast<Real*>(response.data()), scratch.data());
  plan.points = n;
  plan.chirp = std::move(chirp);
  plan.response = std::move(response);
  return plan;
}

template <typename Real>
FourierPlan<Real> plan_for(std::int64_t length, bool is_real, FourierLoop<Real> loop) {
  const bool halves = is_real && length % 2 == 0;
  const std::int64_t n = halves ? length / 2 : length;
  FourierPlan<Real> plan = smooth_length(n) == n ? smooth_plan<Real>(n) : chirp_plan(n, loop);
  plan.length = length;
  plan.is_real = is_real;
  for (std::int64_t k = 0; halves && k <= n; ++k) {
    plan.odd_turns.emplace_back(turn(k, length) * std::complex(0.0, -0.5));
  }
  return plan;
}

template <typename Real>
class FourierThunk final : public Thunk {
 public:
  FourierThunk(const compile::RoutineKernel& kernel, const Machine& machine, FourierLoop<Real> loop)
      : kernel_(kernel),
        loop_(loop),
        rows_(kernel.inputs[0]->size(0)),
        plan_(plan_for(kernel.inputs[0]->size(1), kernel.inputs[0]->layout.axes.size() == 2, loop)),
        group_(machine.loops.fourier->vector_bytes / std::int64_t{sizeof(Real)}) {
    // Fewer rows at once stay in the cache, and only their first passes have narrow vectors.
    while (group_ > 1 && (group_ * machine.threads > rows_ ||
                          std::cmp_greater(thread_workspace_bytes(), machine.l2_bytes / 2))) {
      group_ = ceil_div(group_, 4);
    }
    task_rows_ = round_up(
        std::max(ceil_div(rows_, 4 * std::int64_t{machine.threads}), 16384 / plan_.length), group_);
  }

  std::size_t thread_workspace_bytes() const override {
    return plan_.scratch_count(group_) * sizeof(Real);
  }

  bool run(const Frame& frame) const override {
    const auto* in = elements<Real>(frame, kernel_.inputs[0]);
    auto* out = reinterpret_cast<Real*>(frame.origin(kernel_.results[0]));
    const std::int64_t in_stride = plan_.length * (plan_.is_real ? 1 : 2);
    frame.pool->run(ceil_div(rows_, task_rows_), [&](std::int64_t task, int thread) {
      const std::int64_t end = std::min(rows_, (task + 1) * task_rows_);
      for (std::int64_t row = task * task_rows_; row < end; row += group_) {
        loop_(plan_, std::min(group_, end - row), in + row * in_stride,
              out + 2 * row * plan_.bins(), part_at<Real>(frame.workspace(thread), 0));
      }
    });
    return true;
  }

 private:
  const compile::RoutineKernel& kernel_;
  FourierLoop<Real> loop_;
  std::int64_t rows_;
  FourierPlan<Real> plan_;
  std::int64_t group_;  ///< The rows that are transformed side by side.
  std::int64_t task_rows_ = 0;
};

}  // namespace

std::unique_ptr<Thunk> plan_fourier(const compile::RoutineKernel& kernel, const Machine& machine) {
  const FourierLoops& loops = *machine.loops.fourier;
  if (kernel.results[0].dtype == DType::f64) {
    return std::make_unique<FourierThunk<double>>(kernel, machine, loops.doubles);
  }
  return std::make_unique<FourierThunk<float>>(kernel, machine, loops.floats);
}

}  // namespace warploom::cpu
