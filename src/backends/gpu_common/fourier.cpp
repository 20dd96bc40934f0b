// Stockham's FFT, a launch for each factor of the length. A length with a prime factor above 7
// becomes a convolution with a chirp (Bluestein's method).

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/gpu_common/planners.h"

namespace warploom::gpu {
namespace {

constexpr std::int64_t max_radix = 8;

/// Empty if a prime factor is too large.
std::vector<std::int64_t> radices_of(std::int64_t n) {
  if (n == 1) return {1};
  std::vector<std::int64_t> radices;
  for (std::int64_t radix = max_radix; radix > 1; --radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  return n == 1 ? radices : std::vector<std::int64_t>();
}

std::string pass_source(std::int64_t radix) {
  std::string roots;
  for (std::int64_t i = 0; i < radix; ++i) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(i) / radix;
    roots += fmt::format("{}vec2({:.9f}f, {:.9f}f)", i > 0 ? ", " : "", std::cos(angle),
                         std::sin(angle));
  }
  return fmt::format("#define RADIX {}u\n#define ROOTS {}\n{}{}", radix, roots,
                     kernel_text::complex_numbers, kernel_text::fft_pass);
}

/// Rows of `length` numbers, each of one or two `parts`.
struct Signal {
  View values;
  std::int64_t length = 0, parts = 2;
};

class FourierPlanner {
 public:
  FourierPlanner(std::int64_t rows, std::int64_t length) : rows_(rows), length_(length) {
    for (View& buffer : buffers_) buffer = plan.scratch(DType::f32, 2 * rows * length);
  }

  /// The buffer that was not written last.
  Signal spare() { return {buffers_.at(turn_ ^= 1), length_}; }

  /// `result` may leave out the later bins.
  Signal transform(Signal x, const std::optional<Signal>& result = {}) {
    std::int64_t span = 1;
    for (const std::int64_t radix : radices_of(length_)) {
      const Signal y = span * radix == length_ && result ? *result : spare();
      add("fft_pass", pass_source(radix), x, y, rows_ * length_ / radix,
          {{"rows", rows_}, {"n", length_}, {"span", span}});
      span *= radix;
      x = y;
    }
    return x;
  }

  /// See kernels/chirp.kernel.
  Signal chirp(int stage, std::int64_t n, const Signal& x, const Signal& y) {
    const std::int64_t rows = stage == 2 ? rows_ - 1 : rows_;
    add("chirp", std::string(kernel_text::complex_numbers) + kernel_text::chirp, x, y,
        rows * y.length, {{"rows", rows}, {"n", n}, {"stage", stage}});
    return y;
  }

  LaunchPlan plan{"FFT"};

 private:
  void add(std::string_view name, std::string source, const Signal& x, const Signal& y,
           std::int64_t threads, decltype(Launch::sizes) sizes) {
    sizes.insert(sizes.end(),
                 {{"source_length", x.length}, {"parts", x.parts}, {"result_length", y.length}});
    plan.launches.push_back({.name = name,
                             .source = std::move(source),
                             .arrays = {{"source", x.values}, {"result", y.values}},
                             .sizes = std::move(sizes),
                             .threads = threads,
                             .trips = 2 * max_radix * max_radix});
  }

  std::int64_t rows_, length_;
  std::array<View, 2> buffers_;
  std::size_t turn_ = 0;
};

}  // namespace

LaunchPlan plan_fourier(const RoutineKernel& kernel) {
  const View& given = *kernel.inputs[0];
  const std::int64_t rows = given.size(0), n = given.size(1);
  const Signal x{given, n, std::ssize(given.layout.axes) - 1};
  const Signal y{kernel.results[0], kernel.results[0].size(1)};
  if (!radices_of(n).empty()) {
    FourierPlanner planner(rows, n);
    planner.transform(x, y);
    return std::move(planner.plan);
  }
  // The filter is transformed as one more row.
  FourierPlanner planner(rows + 1,
                         static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * n - 1)));
  const Signal spectrum = planner.transform(planner.chirp(0, n, x, planner.spare()));
  planner.chirp(2, n, planner.transform(planner.chirp(1, n, spectrum, planner.spare())), y);
  return std::move(planner.plan);
}

}  // namespace warploom::gpu
