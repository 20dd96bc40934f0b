// Unpacks slices of a quantised panel, and multiplies a row by one. Included once for each target.

#if defined(WARPLOOM_CPU_WEIGHT_SLICES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_WEIGHT_SLICES_INL_H
#undef WARPLOOM_CPU_WEIGHT_SLICES_INL_H
#else
#define WARPLOOM_CPU_WEIGHT_SLICES_INL_H
#endif

#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/byte_slices-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {

/// The vectors across a panel. A slice of it fills half of the registers. With AVX2 it stays in the
/// L1 cache instead, since sharing each broadcast gains more than the loads cost.
constexpr int vectors = HWY_TARGET == HWY_AVX2 ? 4 : HWY_TARGET == HWY_SSSE3 ? 1 : 2;
constexpr std::int64_t cols = vectors * lanes;

HWY_INLINE Words repeated(int byte) {
  return hn::Set(ints, static_cast<std::int32_t>(0x01010101U * byte));
}

/// Moves `Bits` bits of each byte from bit `from` to bit `to`, and clears the rest.
template <int Bits>
HWY_INLINE Words move_field(const std::byte* words, int from, int to) {
  const Words word = hn::LoadU(ints, reinterpret_cast<const std::int32_t*>(words));
  if constexpr (Bits == 8) return word;
  const Words moved =
      from >= to ? hn::ShiftRightSame(word, from - to) : hn::ShiftLeftSame(word, to - from);
  return hn::And(moved, repeated(((1 << Bits) - 1) << to));
}

/// One quad of the columns of vector `v`.
template <typename P>
HWY_INLINE Words unpack_quad(const std::byte* planes, int v, int quad) {
  planes += v * lanes * 4;
  const Words low =
      move_field<P::low_bits>(planes + P::low_word(quad) * cols * 4, P::low_shift(quad), 0);
  if constexpr (P::high_bits == 0) return low;
  return hn::Or(low, move_field<P::high_bits>(planes + P::high_word(quad) * cols * 4,
                                              P::high_shift(quad), P::low_bits));
}

/// E4M3 values, divided by 256: their bits then make an f16.
HWY_INLINE Vec load_e4m3(const std::byte* from) {
  const hn::Rebind<std::int16_t, Floats> halves;
  const auto bytes =
      hn::LoadU(hn::Rebind<std::int8_t, Floats>(), reinterpret_cast<const std::int8_t*>(from));
  const auto bits = hn::ShiftLeft<7>(hn::PromoteTo(halves, bytes));
  // Bit 14 holds a copy of the sign. It must be set just for NaN, which alone carries into it.
  const auto carried = hn::And(hn::Add(bits, hn::Set(halves, 0x80)), hn::Set(halves, 0x4000));
  HWY_ALIGN std::int16_t f16[lanes];
  hn::Store(hn::Xor(bits, carried), halves, f16);
  F16 typed[lanes];
  std::memcpy(typed, f16, sizeof typed);
  return load(floats, typed);
}

HWY_INLINE Vec load_e8m0(const std::byte* from) {
  const auto bytes =
      hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), reinterpret_cast<const std::uint8_t*>(from));
  return hn::BitCast(floats, hn::ShiftLeft<23>(hn::PromoteTo(ints, bytes)));
}

template <typename F>
HWY_INLINE Vec unpack_step(const std::byte* block, int v, int index) {
  using Block = PanelBlock<F>;
  const Words quad =
      unpack_quad<typename Block::StepPlanes>(block + Block::steps_at * cols, v, index / 4);
  const Words step = hn::And(hn::ShiftRightSame(quad, index % 4 * 8), hn::Set(ints, 255));
  return hn::ConvertTo(floats, hn::Sub(step, hn::Set(ints, F::step_zero)));
}

template <typename F>
HWY_INLINE Vec load_units(const std::byte* units, int v) {
  using Unit = std::conditional_t<HasWideUnits<F>, float, F16>;
  return load(floats, reinterpret_cast<const Unit*>(units) + v * lanes);
}

template <typename F>
HWY_INLINE Vec unpack_scale(const std::byte* block, int v, int group) {
  if (std::is_same_v<F, ir::blocks::MXFP4>)
    return hn::Mul(load_e8m0(block + v * lanes), splat(0.5));
  if (HasByteScales<F>) return hn::Mul(load_e4m3(block + group * cols + v * lanes), splat(128));
  const Vec unit = load_units<F>(block, v);
  if constexpr (HasSteps<F>) return hn::Mul(unit, unpack_step<F>(block, v, group));
  return unit;
}

template <typename F>
HWY_INLINE Vec unpack_minimum(const std::byte* block, int v, [[maybe_unused]] int group) {
  static_assert(F::zero == 0);
  using Block = PanelBlock<F>;
  const Vec unit = load_units<F>(block + Block::minima_at * cols, v);
  if constexpr (HasSteps<F>) return hn::Mul(unit, unpack_step<F>(block, v, Block::groups + group));
  return unit;
}

/// Turns codes into the levels that they stand for, in a format that has a table.
template <typename F>
class Levels {
 public:
  HWY_INLINE explicit Levels(const LevelTable& table)
      : table_(hn::BitCast(ints,
                           hn::LoadDup128(hn::RebindToUnsigned<Floats>(), table.words.data()))) {}

  HWY_INLINE Words operator()(Words codes) const {
    return F::has_table ? hn::TableLookupBytes(table_, codes) : codes;
  }

 private:
  Words table_;
};

/// What turns the dots of one group of a panel into its share of the results.
template <typename F>
struct GroupFactors {
  template <typename Row>
  HWY_INLINE Vec plus_dot(Vec total, Words dot, int v, const Row& row, int group) const {
    total = hn::MulAdd(scaled(hn::BitCast(floats, dot), scales[v]), splat(row.scale), total);
    if constexpr (F::has_minimum) return hn::MulAdd(centres[v], splat(row.sums[group]), total);
    return total;
  }

  /// A scale made of an f16 has at most 19 significant bits, so its product with the anchor is
  /// exact.
  static HWY_INLINE Vec scaled(Vec anchored, Vec scale) {
    return HWY_NATIVE_FMA && !ir::blocks::HasZeroPoint<F>
               ? hn::MulSub(anchored, scale, hn::Mul(splat(anchor), scale))
               : hn::Mul(hn::Sub(anchored, splat(anchor)), scale);
  }

  Vec scales[vectors];
  Vec centres[vectors];
};

/// A slice of a panel, unpacked.
template <typename F, template <int, int> typename Dot>
class WeightSlice {
 public:
  using Row = SliceFor<F, Dot>;
  using Factors = GroupFactors<F>;
  static constexpr int groups = slice_depth / F::group;

  HWY_INLINE WeightSlice(const std::byte* planes, const Vec (*scales)[vectors],
                         const Vec (*centres)[vectors], const Levels<F>& levels) {
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) {
      WARPLOOM_UNROLL
      for (int q = 0; q < slice_quads; ++q) {
        codes_[q][v] = levels(unpack_quad<typename PanelBlock<F>::CodePlanes>(planes, v, q));
        if constexpr (DotFor<F, Dot>::offset != 0)
          codes_[q][v] = hn::Xor(codes_[q][v], repeated(0x80));
      }
      WARPLOOM_UNROLL
      for (int g = 0; g < groups; ++g) {
        factors_[g].scales[v] = scales[g][v];
        if constexpr (F::has_minimum) factors_[g].centres[v] = centres[g][v];
      }
    }
  }

  HWY_INLINE void add_product(const Row& row, float* sums) const {
    Vec totals[vectors];
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) totals[v] = load(floats, sums + v * lanes);
    WARPLOOM_UNROLL
    for (int g = 0; g < groups; ++g) add_group(row, g, totals);
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) store(floats, totals[v], sums + v * lanes);
  }

  HWY_INLINE const Factors& factors(int group) const { return factors_[group]; }

  HWY_INLINE Words codes(int quad, int v) const { return codes_[quad][v]; }

  HWY_INLINE void store_codes(std::int32_t (&codes)[slice_quads][cols]) const {
    WARPLOOM_UNROLL
    for (int i = 0; i < slice_quads * vectors; ++i) {
      const int q = i / vectors, v = i % vectors;
      hn::Store(codes_[q][v], ints, codes[q] + v * lanes);
    }
  }

 private:
  static constexpr int group_quads = F::group / 4;

  /// GCC would construct a plain array in a loop, in memory.
  template <std::size_t... V>
  static HWY_INLINE auto start_dots(Words start, std::index_sequence<V...> /*each*/) {
    return std::array{(static_cast<void>(V), DotFor<F, Dot>(start))...};
  }

  HWY_INLINE void add_group(const Row& row, int g, Vec* totals) const {
    auto dots = start_dots(hn::Set(ints, row.starts[g]), std::make_index_sequence<vectors>());
    WARPLOOM_UNROLL
    for (int q = 0; q < group_quads; ++q) {
      const int quad = g * group_quads + q;
      const Words activations = splat_word(&row.codes[4 * quad]);
      Words flips = hn::Zero(ints);
      if constexpr (Row::has_flips) flips = splat_word(&row.flips[4 * quad]);
      WARPLOOM_UNROLL
      for (int v = 0; v < vectors; ++v) {
        dots[v].add(q, hn::Xor(codes_[quad][v], flips), activations);
      }
    }
    WARPLOOM_UNROLL
    for (int v = 0; v < vectors; ++v) {
      totals[v] = factors_[g].plus_dot(totals[v], dots[v].total(), v, row, g);
    }
  }

  Words codes_[slice_quads][vectors];
  Factors factors_[groups];
};

}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
