#include <kiss_fftr.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <numbers>
#include <numeric>

#include "base/fail.h"
#include "media/log_mel.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

constexpr float power_floor = 1e-10F;
constexpr float kept_decades = 8;

// Slaney's mel scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
constexpr double knee_hertz = 1000;
constexpr double knee_mel = 15;

double log_step() { return std::log(6.4) / 27; }

double to_mel(double hertz) {
  if (hertz < knee_hertz) return hertz * knee_mel / knee_hertz;
  return knee_mel + std::log(hertz / knee_hertz) / log_step();
}

double to_hertz(double mel) {
  if (mel < knee_mel) return mel * knee_hertz / knee_mel;
  return knee_hertz * std::exp((mel - knee_mel) * log_step());
}

/// The periodic Hann window.
double hann(int index, int size) { return std::pow(std::sin(std::numbers::pi * index / size), 2); }

/// A triangle of unit area over the few frequencies where it is not zero.
struct Filter {
  std::size_t first = 0;
  std::vector<float> weights;
};

Filter mel_filter(const LogMelOptions& options, int bin) {
  const double spacing = to_mel(options.rate / 2.0) / (options.bins + 1);
  const double low = to_hertz(spacing * bin);
  const double peak = to_hertz(spacing * (bin + 1));
  const double high = to_hertz(spacing * (bin + 2));
  Filter filter;
  for (int k = 0; k <= options.fft_size / 2; ++k) {
    const double hertz = static_cast<double>(k) * options.rate / options.fft_size;
    const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
    if (height <= 0) continue;
    if (filter.weights.empty()) filter.first = k;
    filter.weights.push_back(static_cast<float>(height * 2 / (high - low)));
  }
  return filter;
}

/// Copies `frame.size()` samples from `start` on. The signal is `samples`, then zeros up to
/// `length`, and is mirrored at both ends.
void cut_frame(std::span<const float> samples, std::int64_t length, std::int64_t start,
               std::span<float> frame) {
  if (start >= 0 && start + std::ssize(frame) <= std::ssize(samples)) {
    std::copy_n(samples.begin() + start, frame.size(), frame.begin());
  } else if (start >= std::ssize(samples) && start + std::ssize(frame) <= length) {
    std::ranges::fill(frame, 0);
  } else {
    const std::int64_t period = std::max<std::int64_t>(2 * (length - 1), 1);
    for (float& value : frame) {
      const std::int64_t phase = std::abs(start++) % period;
      const std::int64_t at = std::min(phase, period - phase);
      value = at < std::ssize(samples) ? samples[at] : 0;
    }
  }
}

/// A plan holds scratch space, so each call has its own.
class PowerSpectrum {
 public:
  explicit PowerSpectrum(int size)
      : plan_(kiss_fftr_alloc(size, 0, nullptr, nullptr), std::free),
        spectrum_(size / 2 + 1),
        power_(spectrum_.size()) {
    if (!plan_) fail(ErrorKind::out_of_memory, "cannot plan an FFT of size {}", size);
  }

  const std::vector<float>& operator()(const std::vector<float>& frame) {
    kiss_fftr(plan_.get(), frame.data(), spectrum_.data());
    std::ranges::transform(spectrum_, power_.begin(),
                           [](kiss_fft_cpx z) { return z.r * z.r + z.i * z.i; });
    return power_;
  }

 private:
  std::unique_ptr<kiss_fftr_state, void (*)(void*)> plan_;
  std::vector<kiss_fft_cpx> spectrum_;
  std::vector<float> power_;
};

void take_scaled_logs(std::span<float> powers) {
  float peak = power_floor;
  for (const float power : powers) {
    if (!std::isfinite(power)) reject("the audio has samples that are far too large or not finite");
    peak = std::max(peak, power);
  }
  const auto scaled = [](float power) {
    return (std::log(power) * std::numbers::log10e_v<float> + 4) / 4;
  };
  const float floor = std::max(power_floor, peak * std::pow(10.0F, -kept_decades));
  const float scaled_floor = scaled(floor);
  for (float& value : powers) value = value > floor ? scaled(value) : scaled_floor;
}

/// [2 * frequencies, 1, size]: the tapered cosines, then the sines.
Array fourier_basis(int size) {
  const int frequencies = size / 2 + 1;
  std::vector<std::complex<double>> turns(size);
  for (int i = 0; i < size; ++i) turns[i] = std::polar(1.0, 2 * std::numbers::pi * i / size);
  Array basis(DType::f32, {std::int64_t{2} * frequencies, 1, size});
  const std::span<float> values = basis.mutable_values<float>();
  for (std::int64_t i = 0; i < size; ++i) {
    const double taper = hann(static_cast<int>(i), size);
    for (std::int64_t k = 0; k < frequencies; ++k) {
      const std::complex<double> value = taper * turns[k * i % size];
      values[k * size + i] = static_cast<float>(value.real());
      values[(frequencies + k) * size + i] = static_cast<float>(value.imag());
    }
  }
  return basis;
}

/// [bins, frequencies]
Array mel_matrix(const LogMelOptions& options) {
  const std::int64_t frequencies = options.fft_size / 2 + 1;
  Array matrix(DType::f32, {options.bins, frequencies});
  for (int bin = 0; bin < options.bins; ++bin) {
    const Filter filter = mel_filter(options, bin);
    std::ranges::copy(filter.weights,
                      &matrix.mutable_values<float>()[bin * frequencies + filter.first]);
  }
  return matrix;
}

}  // namespace

// The transform is a matrix product: at this size, that is faster than an FFT even on a CPU.
Tensor media::log_mel(const Tensor& samples, const LogMelOptions& options) {
  const std::int64_t length = samples.size(1);
  const std::int64_t half = options.fft_size / 2;
  const Tensor mirrored = concat({flip(slice(samples, 1, 1, half + 1), 1), samples,
                                  flip(slice(samples, 1, length - half, length - 1), 1)},
                                 1);
  const Tensor parts =
      swap_axes(conv(unsqueeze(mirrored, 1), constant(fourier_basis(options.fft_size), "fourier"),
                     {}, {.stride = {options.hop}}),
                1, 2);
  const Tensor real = slice(parts, 2, 0, half + 1);
  const Tensor imaginary = slice(parts, 2, half + 1, parts.size(2));
  const Tensor power =
      linear(real * real + imaginary * imaginary, constant(mel_matrix(options), "mel_filters"));
  const Tensor peak = max(max(power, {2}, true), {1}, true);
  const Tensor floor = maximum(peak * std::pow(10.0, -kept_decades), power_floor);
  return swap_axes((log(maximum(power, floor)) * std::numbers::log10e + 4) / 4, 1, 2);
}

struct LogMel::Tables {
  LogMelOptions options;
  std::vector<float> taper;
  std::vector<Filter> filters;
};

LogMel::LogMel(const LogMelOptions& options) {
  constexpr int largest = 1 << 16;
  if (options.bins < 1 || options.bins > largest || options.rate < 1 || options.hop < 1 ||
      options.fft_size < 2 || options.fft_size > largest || options.fft_size % 2 != 0) {
    reject(
        "log-mel needs positive options, an even FFT size, and sizes up to {}; got {} bins, rate "
        "{}, FFT size {} and hop {}",
        largest, options.bins, options.rate, options.fft_size, options.hop);
  }
  Tables tables{options};
  for (int i = 0; i < options.fft_size; ++i) {
    tables.taper.push_back(static_cast<float>(hann(i, options.fft_size)));
  }
  for (int bin = 0; bin < options.bins; ++bin) tables.filters.push_back(mel_filter(options, bin));
  tables_ = std::make_shared<const Tables>(std::move(tables));
}

const LogMelOptions& LogMel::options() const { return tables_->options; }

Array LogMel::operator()(std::span<const float> samples, std::int64_t frames) const {
  const auto& [options, taper, filters] = *tables_;
  const std::int64_t length = element_count({frames, options.hop});
  if (std::ssize(samples) > length) {
    reject("a window of {} frames holds {} samples, got {}", frames, length, samples.size());
  }
  Array features(DType::f32, {options.bins, frames});
  const std::span<float> values = features.mutable_values<float>();
  PowerSpectrum power_of(options.fft_size);
  std::vector<float> frame(options.fft_size);
  for (std::int64_t t = 0; t < frames; ++t) {
    cut_frame(samples, length, t * options.hop - options.fft_size / 2, frame);
    if (std::ranges::all_of(frame, [](float sample) { return sample == 0; })) continue;
    for (std::size_t i = 0; i < frame.size(); ++i) frame[i] *= taper[i];
    const std::vector<float>& power = power_of(frame);
    for (int bin = 0; bin < options.bins; ++bin) {
      const Filter& filter = filters[bin];
      values[bin * frames + t] = std::inner_product(filter.weights.begin(), filter.weights.end(),
                                                    power.data() + filter.first, 0.0F);
    }
  }
  take_scaled_logs(values);
  return features;
}

}  // namespace warploom
