#include <kiss_fft.h>

#include <algorithm>
#include <complex>
#include <kissfft.hh>
#include <numbers>
#include <vector>

#include "backends/cpu/routines.h"

namespace warploom::cpu {
namespace {

/// Without the checks for infinities that std::complex makes.
template <typename Complex>
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// exp(-2 pi i part / whole)
std::complex<double> turn(std::int64_t part, std::int64_t whole) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(part) / whole);
}

/// A complex transform. KissFFT is quadratic in any prime factor above 5, and allocates for it, so
/// such lengths become a convolution with a chirp, of a length that has none (Bluestein's method).
template <typename Real>
class Transform {
  using Complex = std::complex<Real>;

 public:
  explicit Transform(int n)
      : n_(n),
        padded_(kiss_fft_next_fast_size(n) == n ? n : kiss_fft_next_fast_size(2 * n - 1)),
        plan_(padded_, /*inverse=*/false) {
    if (padded_ == n) return;
    std::vector<Complex> filter(padded_);
    for (std::int64_t i = 0; i < n; ++i) {
      chirp_.emplace_back(turn(i * i % (2 * std::int64_t{n}), 2 * std::int64_t{n}));
      filter[i] = filter[(padded_ - i) % padded_] =
          std::conj(chirp_[i]) / static_cast<Real>(padded_);
    }
    response_.resize(padded_);
    run_plan(filter.data(), response_.data());
  }

  std::int64_t scratch_count() const { return chirp_.empty() ? 0 : 2 * std::int64_t{padded_}; }

  void operator()(const Complex* in, Complex* out, Complex* scratch) const {
    if (chirp_.empty()) return run_plan(in, out);
    Complex *a = scratch, *b = scratch + padded_;
    std::fill(std::transform(in, in + n_, chirp_.begin(), a, times<Complex>), b, Complex());
    run_plan(a, b);
    // Conjugating before and after makes the same plan transform back.
    for (int i = 0; i < padded_; ++i) b[i] = std::conj(times(b[i], response_[i]));
    run_plan(b, a);
    for (int i = 0; i < n_; ++i) out[i] = times(std::conj(a[i]), chirp_[i]);
  }

 private:
  void run_plan(const Complex* in, Complex* out) const {
    if (padded_ == 1) return static_cast<void>(*out = *in);
    plan_.transform(in, out);
  }

  int n_, padded_;
  kissfft<Real> plan_;
  std::vector<Complex> chirp_, response_;
};

template <typename Real>
class FourierThunk final : public Thunk {
  using Complex = std::complex<Real>;

 public:
  FourierThunk(const compile::RoutineKernel& kernel, const Machine& machine)
      : kernel_(kernel),
        rows_(kernel.inputs[0]->size(0)),
        n_(kernel.inputs[0]->size(1)),
        is_real_(kernel.inputs[0]->layout.axes.size() == 2),
        transform_(static_cast<int>(is_real_ && n_ % 2 == 0 ? n_ / 2 : n_)),
        task_rows_(std::max(ceil_div(rows_, 4 * std::int64_t{machine.threads}), 4096 / n_)) {
    for (std::int64_t k = 0; is_real_ && n_ % 2 == 0 && k <= n_ / 2; ++k) {
      turns_.emplace_back(times(turn(k, n_), {0, -0.5}));
    }
    scratch_at_ = workspace_.reserve<Complex>(transform_.scratch_count());
    if (is_real_) rows_at_ = workspace_.reserve<Complex>(2 * n_);
  }

  std::size_t thread_workspace_bytes() const override { return workspace_.bytes(); }

  bool run(const Frame& frame) const override {
    const auto* in = elements<Real>(frame, kernel_.inputs[0]);
    auto* out = reinterpret_cast<Complex*>(frame.origin(kernel_.results[0]));
    frame.pool->run(ceil_div(rows_, task_rows_), [&](std::int64_t task, int thread) {
      std::byte* workspace = frame.workspace(thread);
      const std::int64_t end = std::min(rows_, (task + 1) * task_rows_);
      for (std::int64_t row = task * task_rows_; row < end; ++row) {
        if (is_real_) {
          transform_real(in + row * n_, out + row * (n_ / 2 + 1), workspace);
        } else {
          transform_(reinterpret_cast<const Complex*>(in) + row * n_, out + row * n_,
                     part_at<Complex>(workspace, scratch_at_));
        }
      }
    });
    return true;
  }

 private:
  void transform_real(const Real* in, Complex* out, std::byte* workspace) const {
    auto *scratch = part_at<Complex>(workspace, scratch_at_),
         *bins = part_at<Complex>(workspace, rows_at_);
    const std::int64_t half = n_ / 2;
    if (n_ % 2 != 0) {
      std::copy_n(in, n_, bins + n_);
      transform_(bins + n_, bins, scratch);
      std::copy_n(bins, half + 1, out);
      return;
    }
    // Even and odd samples pass as the two parts of half as many, and symmetry tells them apart.
    transform_(reinterpret_cast<const Complex*>(in), bins, scratch);
    bins[half] = bins[0];
    for (std::int64_t k = 0; k <= half; ++k) {
      const Complex mirror = std::conj(bins[half - k]);
      out[k] = (bins[k] + mirror) * Real{0.5} + times(bins[k] - mirror, turns_[k]);
    }
  }

  const compile::RoutineKernel& kernel_;
  std::int64_t rows_, n_;
  bool is_real_;
  Transform<Real> transform_;
  std::int64_t task_rows_;
  std::vector<Complex> turns_;  ///< What the odd samples' bins are multiplied by.
  WorkspacePlan workspace_;
  std::size_t scratch_at_ = 0, rows_at_ = 0;
};

}  // namespace

std::unique_ptr<Thunk> plan_fourier(const compile::RoutineKernel& kernel, const Machine& machine) {
  if (kernel.results[0].dtype == DType::f64) {
    return std::make_unique<FourierThunk<double>>(kernel, machine);
  }
  return std::make_unique<FourierThunk<float>>(kernel, machine);
}

}  // namespace warploom::cpu
