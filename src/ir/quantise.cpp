#include "ir/quantise.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "ir/dequantise.h"
#include "ir/quantise_fit.h"
#include "ir/quantise_pack.h"

namespace warploom::ir {
namespace {

using namespace blocks;

/// Narrows `value` to f16, and leaves in it what will be read back.
std::uint16_t store_as_f16(float& value) {
  const std::uint16_t bits = float_to_f16(value);
  if (!std::isfinite(f16_to_float(bits))) {
    fail(ErrorKind::bad_data, "it needs the value {:g} as an f16, whose largest is 65504", value);
  }
  value = f16_to_float(bits);
  return bits;
}

/// Rounds to nearest, ties to even.
int float_to_e4m3(float value) {
  const float magnitude = std::abs(value);
  if (magnitude > 464) {
    fail(ErrorKind::bad_data, "it needs the value {:g} as an E4M3, whose largest is 448", value);
  }
  // Each power of two from 2^-6 on has eight steps, and the subnormals continue the lowest one's.
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-6F));
  const auto steps = static_cast<int>(std::lrint(std::ldexp(magnitude, 3 - exponent)));
  return (std::signbit(value) ? 0x80 : 0) | ((exponent + 6) * 8 + steps);
}

/// For a block that is one group.
template <typename F>
void choose_fields(const float* values, const Levels<F>& levels, Fields& fields)
  requires(F::values == F::group)
{
  const Group<F> group(values, levels);
  Affine grid = group.search();
  fields.scale = store_as_f16(grid.scale);
  fields.minimum = store_as_f16(grid.minimum);
  group.write_codes(grid, fields.codes.data());
}

/// The multiple of `unit` that is nearest to `value`, with its neighbours.
Range multiples_near(float value, float unit, Range allowed) {
  if (unit == 0) return {0, 0};
  const auto nearest = static_cast<int>(
      std::lrint(std::clamp<float>(value / unit, allowed.lowest, allowed.highest)));
  return {std::max(nearest - 1, allowed.lowest), std::min(nearest + 1, allowed.highest)};
}

/// For a block of several groups: the widest group sets the block's units.
template <typename F>
void choose_fields(const float* values, const Levels<F>& levels, Fields& fields)
  requires(F::values == 256)
{
  constexpr int groups = F::values / F::group;
  constexpr Range allowed = multiples_of(F{});
  std::array<Affine, groups> ideal{};
  Affine unit{0, 0};
  for (int g = 0; g < groups; ++g) {
    ideal[g] = Group<F>(values + g * F::group, levels).search();
    if (std::abs(ideal[g].scale) > std::abs(unit.scale)) unit.scale = ideal[g].scale;
    unit.minimum = std::max(unit.minimum, ideal[g].minimum);
  }
  unit.scale /= allowed.lowest < 0 ? allowed.lowest : allowed.highest;
  unit.minimum /= allowed.highest;
  fields.scale = store_as_f16(unit.scale);
  fields.minimum = store_as_f16(unit.minimum);

  for (int g = 0; g < groups; ++g) {
    const Group<F> group(values + g * F::group, levels);
    const Range scales = multiples_near(ideal[g].scale, unit.scale, allowed);
    const Range minima = multiples_near(ideal[g].minimum, unit.minimum, allowed);
    Fit best;
    for (int scale = scales.lowest; scale <= scales.highest; ++scale) {
      for (int minimum = minima.lowest; minimum <= minima.highest; ++minimum) {
        const Fit fit = group.measure({unit.scale * scale, unit.minimum * minimum});
        if (fit.error >= best.error) continue;
        best = fit;
        fields.scales[g] = scale;
        fields.minima[g] = minimum;
      }
    }
    group.write_codes(best.grid, &fields.codes[g * F::group]);
  }
}

void choose_fields(const float* values, const Levels<MXFP4>& levels, Fields& fields) {
  const Group<MXFP4> group(values, levels);
  // With this scale, the peak lies from 4 up to 8, of which 6 is the largest level.
  const int tight = std::ilogb(std::max(std::abs(group.peak()), 0x1p-100F)) - 2 + 127;
  Fit best;
  for (const int byte : {tight, tight + 1}) {
    const Fit fit = group.measure({e8m0_to_float(byte) / 2, 0});
    if (fit.error >= best.error) continue;
    best = fit;
    fields.scale = byte;
  }
  group.write_codes(best.grid, fields.codes.data());
}

void choose_fields(const float* values, const Levels<NVFP4>& levels, Fields& fields) {
  constexpr int largest_byte = 0x7E;
  for (int g = 0; g < 2; ++g) {
    const Group<NVFP4> group(values + g * NVFP4::group, levels);
    // Five steps up, the peak lies on the second largest level.
    const int tight = float_to_e4m3(2 * std::abs(group.peak()) / levels.highest);
    Fit best;
    for (int byte = std::max(tight - 1, 0); byte <= std::min(tight + 5, largest_byte); ++byte) {
      const Fit fit = group.measure({e4m3_to_float(byte) / 2, 0});
      if (fit.error >= best.error) continue;
      best = fit;
      fields.scales[g] = byte;
    }
    group.write_codes(best.grid, &fields.codes[g * NVFP4::group]);
  }
}

template <typename F>
void encode(F format, std::span<const float> values, Byte* out) {
  static const Levels<F> levels;
  Fields fields;
  for (std::size_t i = 0; i < values.size(); i += F::values, out += F::bytes) {
    choose_fields(&values[i], levels, fields);
    std::fill_n(out, F::bytes, 0);
    pack(format, fields, out);
  }
}

void encode(FP8 /*format*/, std::span<const float> values, Byte* out) {
  std::ranges::transform(values, out, float_to_e4m3);
}

void read_floats(const Array& source, std::int64_t first, std::span<float> out) {
  const std::byte* data = source.bytes().data();
  if (is_quantised(source.dtype())) {
    dequantise(source.dtype(), data, first, out);
  } else if (source.dtype() == DType::f32) {
    std::memcpy(out.data(), data + first * sizeof(float), out.size_bytes());
  } else {
    const std::span halves(reinterpret_cast<const std::uint16_t*>(data) + first, out.size());
    if (source.dtype() == DType::f16) {
      std::ranges::transform(halves, out.begin(), f16_to_float);
    } else {
      std::ranges::transform(halves, out.begin(), bf16_to_float);
    }
  }
}

void write_floats(DType dtype, std::span<const float> values, std::byte* out) {
  auto* halves = reinterpret_cast<std::uint16_t*>(out);
  if (is_quantised(dtype)) {
    quantise(dtype, values, out);
  } else if (dtype == DType::f32) {
    std::memcpy(out, values.data(), values.size_bytes());
  } else if (dtype == DType::bf16) {
    std::ranges::transform(values, halves, float_to_bf16);
  } else {
    std::ranges::transform(values, halves, [](float value) {
      return std::isfinite(value) ? store_as_f16(value) : float_to_f16(value);
    });
  }
}

}  // namespace

void require_quantiser(DType dtype) {
  if (dtype < DType::iq1_s) return;
  fail(ErrorKind::unsupported,
       "Warploom runs {} weights, but cannot quantise to that type; use one such as q4_k or q2_k",
       to_string(dtype));
}

void quantise(DType dtype, std::span<const float> values, std::byte* blocks) {
  require_quantiser(dtype);
  // No format reaches this far, and below it the sums of squares stay finite.
  constexpr float limit = 1e12F;
  for (const float value : values) {
    if (!(std::abs(value) < limit)) fail(ErrorKind::bad_data, "it holds the value {:g}", value);
  }
  with_writable_format(
      dtype, [&](auto format) { encode(format, values, reinterpret_cast<Byte*>(blocks)); });
}

Array quantise(const Array& source, DType dtype, int threads) {
  for (const DType type : {source.dtype(), dtype}) {
    if (is_float(type) || is_quantised(type)) continue;
    reject("cannot convert a {} array to {}: quantised types go with floats only",
           to_string(source.type()), to_string(dtype));
  }
  if (source.dtype() == dtype) return source;
  require_quantiser(dtype);
  if (source.dtype() == DType::f64) return quantise(source.to(DType::f32), dtype, threads);
  if (dtype == DType::f64) return quantise(source, DType::f32, threads).to(dtype);
  Array result(dtype, source.shape());
  std::byte* out = result.mutable_bytes().data();
  const StorageBlock block = block_of(dtype);

  constexpr std::int64_t chunk = 1 << 13;  // Whole blocks of every format.
  const std::int64_t count = source.size();
  const auto convert = [&](std::size_t index) {
    const std::int64_t first = static_cast<std::int64_t>(index) * chunk;
    std::array<float, chunk> buffer;
    const std::span values(buffer.data(), std::min(chunk, count - first));
    read_floats(source, first, values);
    write_floats(dtype, values, out + first / block.elements * block.bytes);
  };
  const std::int64_t worth_starting = ceil_div(count, 4 * chunk);
  try {
    for_each_in_parallel(
        ceil_div(count, chunk),
        threads > 0 ? std::min<std::int64_t>(threads, worth_starting) : worth_starting, convert);
  } catch (const Error& error) {
    fail(error.kind(), "cannot convert a {} array to {}: {}", to_string(source.type()),
         to_string(dtype), error.what());
  }
  return result;
}

}  // namespace warploom::ir
