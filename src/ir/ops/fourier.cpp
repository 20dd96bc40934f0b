#include <complex>
#include <numbers>

#include "ir/primitives.h"
#include "ir/routine.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {

using namespace ir;

Types Fourier::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require(
      x.dtype() == working_type(x.dtype()) && (x.rank() == 2 || (x.rank() == 3 && x.dim(2) == 2)),
      "needs f32 or f64 [rows, n] or [rows, n, 2]");
  // The library counts in ints, and a prime length is padded to several times its size.
  require(can_fit(x.dim(1), 1 << 28), "the length must be at most {}", 1 << 28);
  return {{x.dtype(), {x.dim(0), x.rank() == 2 ? x.dim(1) / 2 + 1 : x.dim(1), 2}}};
}

std::vector<Numbers> Fourier::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const Shape shape = infer(inputs)[0].shape.numbers();
  const std::int64_t n = inputs[0].dim(1), parts = inputs[0].rank() - 1;
  std::vector<std::complex<double>> turns(n);
  for (std::int64_t i = 0; i < n; ++i) {
    turns[i] = std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(i) / n);
  }
  Numbers bins;
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    for (std::int64_t bin = 0; bin < shape[1]; ++bin) {
      std::complex<double> sum;
      for (std::int64_t i = 0; i < n; ++i) {
        const Number* x = &values[0][(row * n + i) * parts];
        sum += std::complex<double>(x[0], parts == 2 ? x[1] : 0) * turns[bin * i % n];
      }
      bins.insert(bins.end(), {sum.real(), sum.imag()});
    }
  }
  return {bins};
}

namespace {

/// The axis of a complex tensor, counted from the front.
int complex_axis(std::string_view op, const Tensor& x, int axis) {
  const int resolved = resolve_axis(op, x, axis);
  if (x.dim(-1) != 2 || resolved == x.rank() - 1) {
    reject(
        "{}: needs a last axis of size 2 for the complex parts, and another to transform, not "
        "axis {} of {}",
        op, axis, to_string(x.spec()));
  }
  return resolved;
}

/// `parts` is {2} if `x` is complex, and {} if it is real.
Tensor transform(const Tensor& x, int axis, const Dims& parts) {
  const int last = x.rank() - 1 - static_cast<int>(parts.size());
  const Tensor rows = swap_axes(x, axis, last);
  const Dims batch = sub_shape(rows.dims(), 0, last);
  const Tensor bins = make<Fourier>({reshape(rows, Dims{product(batch), x.dim(axis)} + parts)});
  return swap_axes(reshape(bins, batch + Dims{bins.dim(1), 2}), axis, last);
}

Tensor conjugate(const Tensor& x) { return x * constant(Array({2}, std::vector{1.F, -1.F})); }

/// `bins`, then the mirror images of those that lack one among them.
Tensor whole_spectrum(const Tensor& bins, const Dim& length, int axis) {
  const Dim missing = length - bins.dim(axis);
  if (always_equal(missing, 0)) return bins;
  const Tensor mirrored = conjugate(flip(slice(bins, axis, 1, missing + 1), axis));
  return concat({bins, mirrored}, axis);
}

}  // namespace

Tensor fft(const Tensor& complex, int axis) {
  return transform(as_floats("fft", complex), complex_axis("fft", complex, axis), {2});
}

// Swapping the parts before and after turns the transform round.
Tensor ifft(const Tensor& complex, int axis) {
  axis = complex_axis("ifft", complex, axis);
  return flip(transform(flip(as_floats("ifft", complex), -1), axis, {2}), -1) / complex.dim(axis);
}

Tensor rfft(const Tensor& real, int axis) {
  return transform(as_floats("rfft", real), resolve_axis("rfft", real, axis), {});
}

Tensor irfft(const Tensor& complex, const Dim& length, int axis) {
  axis = complex_axis("irfft", complex, axis);
  if (!can_fit(1, length) || !can_equal(complex.dim(axis), length / 2 + 1)) {
    reject("irfft: {} bins do not give {} values", complex.dim(axis), length);
  }
  const Tensor values = ifft(whole_spectrum(as_floats("irfft", complex), length, axis), axis);
  return reshape(slice(values, -1, 0, 1), sub_shape(values.dims(), 0, -1));
}

Tensor stft(const Tensor& signal, const Tensor& window, std::int64_t hop,
            const StftOptions& options) {
  if (signal.rank() < 1 || window.rank() != 1 || hop < 1) {
    reject("stft: needs a signal [..., samples], a window [n] and a hop of at least 1, not {}{}",
           hop, describe_operands(std::vector{signal, window}));
  }
  const std::int64_t n = window.size(0);
  const Dim& samples = signal.dim(-1);
  const std::int64_t margin = options.centred ? n / 2 : 0;
  if (!can_fit(margin + 1, samples) || !can_fit(n, samples + 2 * margin)) {
    reject("stft: {} samples are too few for a window of {}", samples, n);
  }
  Tensor x = as_floats("stft", signal);
  if (margin > 0) {
    x = concat({flip(slice(x, -1, 1, margin + 1), -1), x,
                flip(slice(x, -1, samples - margin - 1, samples - 1), -1)},
               -1);
  }
  const Tensor bins = rfft(make<Unfold>({x}, x.rank() - 1, n, hop, 1) * as_floats("stft", window));
  return options.one_sided ? bins : whole_spectrum(bins, n, -2);
}

}  // namespace warploom
