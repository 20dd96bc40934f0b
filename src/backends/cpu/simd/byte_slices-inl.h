// Rounds activations to slices of bytes, for the quantised loops. Included once for each target.

#if defined(WARPLOOM_CPU_BYTE_SLICES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_BYTE_SLICES_INL_H
#undef WARPLOOM_CPU_BYTE_SLICES_INL_H
#else
#define WARPLOOM_CPU_BYTE_SLICES_INL_H
#endif

#include <algorithm>
#include <array>

#include "backends/cpu/simd/integer_dots-inl.h"
#include "backends/cpu/simd/quantised_layout.h"
#include "backends/cpu/simd/quantised_loops.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {

/// A weight is scale * (code - middle_code) + centre. Only formats with minima have a centre.
template <typename F>
constexpr int middle_code = F::has_minimum ? 1 << (F::bits - 1) : F::zero;

/// Element i is scale * codes[i], or its negative where flips[i] is set. The weights' format has
/// `Groups` groups in a slice.
template <int Groups, bool HasSums, bool HasFlips>
struct ByteSlice {
  static constexpr int groups = Groups;
  static constexpr bool has_sums = HasSums;
  static constexpr bool has_flips = HasFlips;

  std::array<std::int8_t, slice_depth> codes;
  /// All ones where a code was negated to give neighbours opposite signs. The weight that it meets
  /// is then inverted, which negates that too, about another middle code.
  std::array<std::int8_t, HasFlips ? slice_depth : 0> flips;
  float scale;
  /// What each group's dot starts from: the anchor, less the share of the weights' middle code.
  std::array<std::int32_t, Groups> starts;
  /// Of the elements before rounding, so that the weights' centres multiply no rounding error.
  std::array<float, HasSums ? Groups : 0> sums;
};

template <typename F, template <int, int> typename Dot>
using DotFor = Dot<F::has_table ? 8 : F::bits, F::group / 4>;

template <typename F, template <int, int> typename Dot>
using SliceFor =
    ByteSlice<slice_depth / F::group, F::has_minimum, DotFor<F, Dot>::needs_opposite_signs>;

constexpr int slice_vectors = slice_depth / lanes;

/// Slices are encoded four at a time, as that many reductions can share their shuffles.
using FourSlices = std::array<const float*, 4>;

/// Not finite if an element is not.
HWY_INLINE Quad scales_of(const FourSlices& values) {
  // Magnitudes are compared as integers, among which NaN is the largest.
  Words peaks[4];
  WARPLOOM_UNROLL
  for (int i = 0; i < 4; ++i) {
    // The floor keeps the scale's reciprocal finite.
    peaks[i] = hn::BitCast(ints, splat(0x1p-119F));
    WARPLOOM_UNROLL
    for (int v = 0; v < slice_vectors; ++v) {
      const Vec magnitudes = hn::Abs(load(floats, values[i] + v * lanes));
      peaks[i] = hn::Max(peaks[i], hn::BitCast(ints, magnitudes));
    }
  }
  return hn::Mul(hn::BitCast(quads, reduce_each<Largest>(ints, peaks)), hn::Set(quads, 1.0F / 127));
}

/// Stores vector `v` of a slice's codes, and gives their products with the weights' middle code.
template <int MiddleCode, typename Slice>
HWY_INLINE Words store_codes(Words codes, Slice& slice, int v) {
  const hn::Rebind<std::int8_t, Floats> bytes;
  Words middle = hn::Set(ints, MiddleCode);
  if constexpr (Slice::has_flips) {
    const Words odd_lanes = hn::OddEven(hn::Set(ints, -1), hn::Zero(ints));
    const Words flips = hn::Xor(hn::BroadcastSignBit(codes), odd_lanes);
    hn::StoreU(hn::DemoteTo(bytes, flips), bytes, &slice.flips[v * lanes]);
    codes = hn::Sub(hn::Xor(codes, flips), flips);
    middle = hn::Xor(middle, hn::And(flips, hn::Set(ints, 255)));
  }
  hn::StoreU(hn::DemoteTo(bytes, codes), bytes, &slice.codes[v * lanes]);
  return hn::Mul(codes, middle);
}

template <typename Slice, int MiddleCode>
HWY_INLINE void encode_four(const FourSlices& values, const std::array<Slice*, 4>& slices) {
  constexpr int group_vectors = slice_vectors / Slice::groups;
  const Quad scale = scales_of(values);
  float scales[4], inverses[4];
  hn::StoreU(scale, quads, scales);
  hn::StoreU(hn::Div(hn::Set(quads, 1.0F), scale), quads, inverses);
  WARPLOOM_UNROLL
  for (int g = 0; g < Slice::groups; ++g) {
    Words shares[4];
    Vec value_sums[4];
    WARPLOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      shares[i] = hn::Zero(ints);
      value_sums[i] = splat(-0.0F);
      WARPLOOM_UNROLL
      for (int v = g * group_vectors; v < (g + 1) * group_vectors; ++v) {
        const Vec x = load(floats, values[i] + v * lanes);
        const Vec rounded = hn::MulAdd(x, splat(inverses[i]), splat(anchor));
        const Words codes = hn::Sub(hn::BitCast(ints, rounded), hn::Set(ints, anchor_bits));
        shares[i] = hn::Add(shares[i], store_codes<MiddleCode>(codes, *slices[i], v));
        value_sums[i] = hn::Add(value_sums[i], x);
      }
    }
    const hn::RebindToSigned<Quads> four;
    std::int32_t starts[4];
    float sums[4];
    hn::StoreU(hn::Sub(hn::Set(four, anchor_bits), reduce_each<Sum>(ints, shares)), four, starts);
    hn::StoreU(reduce_each<Sum>(floats, value_sums), quads, sums);
    WARPLOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      slices[i]->scale = scales[i];
      slices[i]->starts[g] = starts[i];
      if constexpr (Slice::has_sums) slices[i]->sums[g] = sums[i];
    }
  }
}

template <typename Slice, int MiddleCode>
void encode_bytes(const RowEncoding& row) {
  const std::int64_t count = row.depth / slice_depth;
  for (std::int64_t first = 0; first < count; first += 4) {
    FourSlices values;
    std::array<Slice*, 4> slices;
    WARPLOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const std::int64_t index = std::min(first + i, count - 1);
      values[i] = row.values + index * slice_depth;
      slices[i] = reinterpret_cast<Slice*>(row.band) + index * row.rows + row.row;
    }
    encode_four<Slice, MiddleCode>(values, slices);
  }
}

}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
