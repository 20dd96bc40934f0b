// Loads and stores of f32 vectors from and to each float type. Included once for each target.

#if defined(WARPLOOM_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_VECTORS_INL_H
#undef WARPLOOM_CPU_VECTORS_INL_H
#else
#define WARPLOOM_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/half.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using F16 = hwy::float16_t;
using BF16 = hwy::bfloat16_t;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;

constexpr Floats floats;
constexpr hn::RebindToSigned<Floats> ints;
constexpr std::int64_t lanes = hn::MaxLanes(floats);

/// The vectors across a matmul panel. With six rows, the sums fill three quarters of the registers.
constexpr int panel_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
constexpr std::int64_t panel_cols = panel_vectors * lanes;

HWY_INLINE Vec splat(float value) { return hn::Set(floats, value); }

template <typename D>
HWY_INLINE hn::Vec<D> load(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <typename D>
HWY_INLINE hn::Vec<D> load(D d, const BF16* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<BF16, D>(), from));
}

template <typename D, typename Byte, HWY_IF_LANE_SIZE(Byte, 1)>
HWY_INLINE hn::Vec<D> load(D d, const Byte* from) {
  const auto bytes = hn::LoadU(hn::Rebind<Byte, D>(), from);
  return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), bytes));
}

template <typename D>
HWY_INLINE hn::Vec<D> load(D d, const F16* from) {
#if HWY_TARGET == HWY_SSSE3
  // Highway's stand-in for the missing instruction turns infinities and NaNs into numbers.
  const hn::RebindToSigned<D> di;
  const auto* halves = reinterpret_cast<const std::uint16_t*>(from);
  const auto bits = hn::PromoteTo(di, hn::LoadU(hn::Rebind<std::uint16_t, D>(), halves));
  const auto magnitude = hn::And(bits, hn::Set(di, 0x7FFF));
  const auto bias = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7BFF)), hn::Set(di, 224 << 23),
                                   hn::Set(di, 112 << 23));
  const auto normal = hn::BitCast(d, hn::Add(hn::ShiftLeft<13>(magnitude), bias));
  const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
  const auto is_subnormal = hn::RebindMask(d, hn::Lt(magnitude, hn::Set(di, 0x400)));
  return hn::CopySignToAbs(hn::IfThenElse(is_subnormal, subnormal, normal),
                           hn::BitCast(d, hn::ShiftLeft<16>(bits)));
#else
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<F16, D>(), from));
#endif
}

template <typename D>
HWY_INLINE void store(D d, hn::Vec<D> value, float* to) {
  hn::StoreU(value, d, to);
}

/// Rounds to nearest, where Highway's own conversion truncates.
template <typename D>
HWY_INLINE void store(D /*d*/, hn::Vec<D> value, BF16* to) {
  const hn::RebindToSigned<D> di;
  const hn::Rebind<std::int16_t, D> narrow;
  const auto bits = hn::BitCast(di, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 1));
  const auto rounded =
      hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), hn::Or(bits, hn::Set(di, 0x400000)),
                     hn::Add(hn::Add(bits, odd), hn::Set(di, 0x7FFF)));
  hn::StoreU(hn::DemoteTo(narrow, hn::ShiftRight<16>(rounded)), narrow,
             reinterpret_cast<std::int16_t*>(to));
}

template <typename D>
HWY_INLINE void store(D d, hn::Vec<D> value, F16* to) {
#if HWY_TARGET == HWY_SSSE3
  HWY_ALIGN float wide[lanes];
  hn::Store(value, d, wide);
  for (std::size_t i = 0; i < hn::MaxLanes(d); ++i) to[i].bits = float_to_f16(wide[i]);
#else
  static_cast<void>(d);
  const hn::Rebind<F16, D> narrow;
  hn::StoreU(hn::DemoteTo(narrow, value), narrow, to);
#endif
}

// Without masks, part of a vector moves in halves, quarters and so on. A detour through a buffer
// would stall, as a load cannot take its bytes from several stores that are still on their way.

template <typename D>
HWY_INLINE hn::Vec<D> load_in_pieces(D d, const float* from, std::int64_t count) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return count > 0 ? hn::LoadU(d, from) : hn::Zero(d);
  } else {
    const hn::Half<D> half;
    constexpr std::int64_t size = hn::MaxLanes(half);
    if (count < size) return hn::Combine(d, hn::Zero(half), load_in_pieces(half, from, count));
    return hn::Combine(d, load_in_pieces(half, from + size, count - size), hn::LoadU(half, from));
  }
}

template <typename D>
HWY_INLINE void store_in_pieces(D d, hn::Vec<D> value, float* to, std::int64_t count) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    if (count > 0) hn::StoreU(value, d, to);
  } else {
    const hn::Half<D> half;
    constexpr std::int64_t size = hn::MaxLanes(half);
    if (count < size) return store_in_pieces(half, hn::LowerHalf(half, value), to, count);
    hn::StoreU(hn::LowerHalf(half, value), half, to);
    store_in_pieces(half, hn::UpperHalf(half, value), to + size, count - size);
  }
}

/// Apart, since its branches would swell the loops that have many loads.
HWY_NOINLINE inline Vec load_few(const float* from, std::int64_t count) {
  return load_in_pieces(floats, from, count);
}

/// Reads only the first `count` elements, and gives zeros for the rest.
template <typename T>
HWY_INLINE Vec load_first(const T* from, std::int64_t count) {
  if constexpr (std::is_same_v<T, float> && !HWY_MEM_OPS_MIGHT_FAULT) {
    return hn::MaskedLoad(hn::FirstN(floats, count), floats, from);
  } else if constexpr (std::is_same_v<T, float>) {
    return load_few(from, count);
  } else {
    T padded[lanes] = {};
    std::memcpy(padded, from, count * sizeof(T));
    return load(floats, padded);
  }
}

template <typename T>
HWY_INLINE void store_first(Vec value, T* to, std::int64_t count) {
  if constexpr (std::is_same_v<T, float> && !HWY_MEM_OPS_MIGHT_FAULT) {
    hn::BlendedStore(value, hn::FirstN(floats, count), floats, to);
  } else if constexpr (std::is_same_v<T, float>) {
    store_in_pieces(floats, value, to, count);
  } else {
    T padded[lanes];
    store(floats, value, padded);
    std::memcpy(to, padded, count * sizeof(T));
  }
}

HWY_INLINE float sum_of_lanes(Vec value) { return hn::GetLane(hn::SumOfLanes(floats, value)); }

using Quads = hn::FixedTag<float, 4>;
using Quad = hn::Vec<Quads>;
constexpr Quads quads;

HWY_INLINE void transpose(Quad (&rows)[4]) {
  const Quad low01 = hn::InterleaveLower(quads, rows[0], rows[1]);
  const Quad low23 = hn::InterleaveLower(quads, rows[2], rows[3]);
  const Quad high01 = hn::InterleaveUpper(quads, rows[0], rows[1]);
  const Quad high23 = hn::InterleaveUpper(quads, rows[2], rows[3]);
  rows[0] = hn::ConcatLowerLower(quads, low23, low01);
  rows[1] = hn::ConcatUpperUpper(quads, low23, low01);
  rows[2] = hn::ConcatLowerLower(quads, high23, high01);
  rows[3] = hn::ConcatUpperUpper(quads, high23, high01);
}

struct Sum {
  template <typename V>
  static HWY_INLINE V of(V a, V b) {
    return hn::Add(a, b);
  }
};

struct Largest {
  template <typename V>
  static HWY_INLINE V of(V a, V b) {
    return hn::Max(a, b);
  }
};

/// Combines the halves of a vector until four lanes are left.
template <typename Op, typename D>
HWY_INLINE auto fold_to_quad(D /*d*/, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return value;
  } else {
    const hn::Half<D> half;
    return fold_to_quad<Op>(half, Op::of(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
  }
}

/// Combines the lanes of each vector, for fewer shuffles than four separate reductions take.
template <typename Op, typename D>
HWY_INLINE auto reduce_each(D d, const hn::Vec<D> (&x)[4]) {
  const auto even = Op::of(hn::InterleaveLower(d, x[0], x[2]), hn::InterleaveUpper(d, x[0], x[2]));
  const auto odd = Op::of(hn::InterleaveLower(d, x[1], x[3]), hn::InterleaveUpper(d, x[1], x[3]));
  return fold_to_quad<Op>(
      d, Op::of(hn::InterleaveLower(d, even, odd), hn::InterleaveUpper(d, even, odd)));
}

}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
