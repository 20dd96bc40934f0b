#include "warploom/ops/signal.h"

#include <algorithm>
#include <numbers>

#include "ops/complex_stft.h"
#include "ops/helpers.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;
using Axes = std::vector<int>;

/// Counted from the front, so that they hold for the pairs too.
Axes resolved(std::string_view op, const Tensor& x, Axes axes) {
  check(!axes.empty(), op, {x}, "needs at least one axis");
  for (int& axis : axes) axis = resolve_axis(op, x, axis);
  return axes;
}

Tensor along_each(Tensor (*transform)(const Tensor&, int), Tensor pairs, const Axes& axes) {
  for (const int axis : axes) pairs = transform(pairs, axis);
  return pairs;
}

Tensor shifted(std::string_view op, Tensor x, const Axes& axes, int direction) {
  for (const int axis : axes) x = roll(x, x.dim(resolve_axis(op, x, axis)) / 2 * direction, axis);
  return x;
}

/// The sum of frames [..., count, n] that start `hop` apart.
Tensor overlap_add(const Tensor& frames, std::int64_t hop) {
  const Dim &count = frames.dim(-2), &n = frames.dim(-1);
  const Tensor places = unsqueeze(arange(count, DType::i64), 1) * hop + arange(n, DType::i64);
  const Dims shape = sub_shape(frames.dims(), 0, -2) + Dims{(count - 1) * hop + n};
  return scatter(full(shape, 0, frames.dtype()), places, frames, -1, {ScatterMode::add});
}

/// From -1 to 1 across a window. A periodic one stops a step short.
Tensor window_places(const Dim& size, bool periodic, DType dtype) {
  const Dim steps = periodic ? size : size - 1;
  return (2 * arange(size, working_type(dtype)) - steps) / max(steps, 1);
}

}  // namespace

Complex fftn(const Complex& z, const Axes& axes) {
  return as_complex(along_each(fft, as_real(z), resolved("fftn", z.real, axes)));
}

Complex ifftn(const Complex& z, const Axes& axes) {
  return as_complex(along_each(ifft, as_real(z), resolved("ifftn", z.real, axes)));
}

Complex rfftn(const Tensor& x, const Axes& axes) {
  const Axes all = resolved("rfftn", x, axes);
  return as_complex(along_each(fft, rfft(x, all.back()), sub_shape(all, 0, -1)));
}

Tensor irfftn(const Complex& z, const Dim& length, const Axes& axes) {
  const Axes all = resolved("irfftn", z.real, axes);
  return irfft(along_each(ifft, as_real(z), sub_shape(all, 0, -1)), length, all.back());
}

Tensor fftshift(const Tensor& x, const Axes& axes) { return shifted("fftshift", x, axes, 1); }
Tensor ifftshift(const Tensor& x, const Axes& axes) { return shifted("ifftshift", x, axes, -1); }

Tensor fftfreq(const Dim& length, double spacing) {
  const Tensor bin = arange(length, DType::f32);
  return where(2 * bin < length, bin, bin - length) / length / spacing;
}

Tensor rfftfreq(const Dim& length, double spacing) {
  return arange(length / 2 + 1, DType::f32) / length / spacing;
}

Tensor istft(const Tensor& bins, const Tensor& window, std::int64_t hop,
             const StftOptions& options) {
  check(bins.rank() >= 3 && window.rank() == 1 && hop > 0, "istft", {bins, window},
        "needs bins [..., frames, bins, 2], a window [n] and a hop of at least 1");
  const Dim& n = window.dim(0);
  check(can_equal(bins.dim(-2), options.one_sided ? n / 2 + 1 : n), "istft", {bins, window},
        "{} bins do not suit a window of {}", bins.dim(-2), n);
  const Tensor frames = options.one_sided ? irfft(bins, n) : as_complex(ifft(bins)).real;
  const Tensor weights = cast(window, frames.dtype());
  const Tensor energy = overlap_add(expand(weights * weights, {frames.dim(-2), n}), hop);
  const Tensor signal = where(energy > 1e-11, overlap_add(frames * weights, hop) / energy, 0);
  return options.centred ? slice(signal, -1, n / 2, signal.dim(-1) - n / 2) : signal;
}

Complex ops::complex_stft(const Complex& signal, const Complex& window, std::int64_t hop) {
  const auto frames = [&](const Tensor& x) {
    return sliding_windows(x, -1, window.real.dim(0), hop);
  };
  return fftn(Complex(frames(signal.real), frames(signal.imag)) * window, {-1});
}

Complex ops::complex_istft(const Complex& bins, const Complex& window, std::int64_t hop) {
  const Complex frames = ifftn(bins, {-1}) * window;
  const auto joined = [&](const Complex& z) {
    const auto part = [&](const Tensor& x) {
      return overlap_add(expand(x, frames.real.dims()), hop);
    };
    return Complex(part(z.real), part(z.imag));
  };
  return joined(frames) / joined(window * window);
}

Tensor cosine_window(const Dim& size, const std::vector<double>& terms, bool periodic,
                     DType dtype) {
  const Tensor angles = window_places(size, periodic, dtype) * std::numbers::pi;
  Tensor y = full(Dims{size}, terms.empty() ? 0 : terms[0], angles.dtype());
  for (std::size_t i = 1; i < terms.size(); ++i) y = y + terms[i] * cos(angles * i);
  return cast(y, dtype);
}

Tensor hann_window(const Dim& size, bool periodic, DType dtype) {
  return cosine_window(size, {0.5, 0.5}, periodic, dtype);
}

Tensor hamming_window(const Dim& size, bool periodic, DType dtype) {
  return cosine_window(size, {0.54, 0.46}, periodic, dtype);
}

Tensor blackman_window(const Dim& size, bool periodic, DType dtype) {
  return cosine_window(size, {0.42, 0.5, 0.08}, periodic, dtype);
}

Tensor bartlett_window(const Dim& size, bool periodic, DType dtype) {
  return cast(1 - abs(window_places(size, periodic, dtype)), dtype);
}

Tensor convolve(const Tensor& signal, const Tensor& filter, ConvolveMode mode) {
  check(signal.rank() >= 1 && filter.rank() == 1 && can_fit(1, filter.dim(0)), "convolve",
        {signal, filter}, "needs signals [..., samples] and a filter [taps]");
  const Dims batch = sub_shape(signal.dims(), 0, -1);
  const Dim& samples = signal.dim(-1);
  const std::int64_t taps = filter.size(0);
  const Tensor all =
      conv(reshape(widened(signal), {product(batch), 1, samples}),
           reshape(flip(widened(filter), 0), {1, 1, taps}), {}, {.padding = {taps - 1}});
  const Dim partial = mode == ConvolveMode::full ? Dim(0) : min(samples, taps) - 1;
  const Dim begin = mode == ConvolveMode::same ? partial / 2 : partial;
  const Dim end = all.dim(2) - (mode == ConvolveMode::same ? partial - begin : partial);
  return rounded_like(reshape(slice(all, 2, begin, end), batch + Dims{end - begin}), signal);
}

}  // namespace warploom
