// Dot products of 8-bit and 16-bit integers, which Highway 1.0 lacks. Included once for each
// target.

#if defined(WARPLOOM_CPU_INTEGER_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_INTEGER_DOTS_INL_H
#undef WARPLOOM_CPU_INTEGER_DOTS_INL_H
#else
#define WARPLOOM_CPU_INTEGER_DOTS_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {

/// 32-bit lanes: sums, quads of bytes, or pairs of shorts.
using Words = hn::Vec<decltype(ints)>;

constexpr hn::Repartition<std::int16_t, Floats> shorts;
using Shorts = hn::Vec<decltype(shorts)>;

/// Floats near this one are 1 apart, so an integer below 2^22 that is added to its bits is added to
/// its value. That converts between the two for free.
constexpr float anchor = 0x1.8p23F;
constexpr auto anchor_bits = std::bit_cast<std::int32_t>(anchor);

HWY_INLINE Words splat_word(const void* bytes) {
  std::int32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return hn::Set(ints, word);
}

/// The sums of the products of neighbouring bytes. They must fit in 16 bits.
HWY_INLINE Shorts pair_products(Words unsigned_bytes, Words signed_bytes) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#else
  const Shorts u = hn::BitCast(shorts, unsigned_bytes), s = hn::BitCast(shorts, signed_bytes);
  const Shorts byte = hn::Set(shorts, 255);
  return hn::Add(hn::Mul(hn::And(u, byte), hn::ShiftRight<8>(hn::ShiftLeft<8>(s))),
                 hn::Mul(hn::And(hn::ShiftRight<8>(u), byte), hn::ShiftRight<8>(s)));
#endif
}

/// The sums of the products of neighbouring shorts.
HWY_INLINE Words short_products(Words a, Words b) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_madd_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_madd_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_SSSE3
  return {_mm_madd_epi16(a.raw, b.raw)};
#else
  const int16x8_t x = vreinterpretq_s16_s32(a.raw), y = vreinterpretq_s16_s32(b.raw);
  return Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#endif
}

HWY_INLINE Words sum_pairs(Shorts values) {
  return short_products(hn::BitCast(ints, values), hn::Set(ints, 0x10001));
}

/// Makes the compiler finish a sum here. GCC would make all the products first, and then spill.
template <typename V>
HWY_INLINE void settle([[maybe_unused]] V& sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  auto raw = sum.raw;
  asm("" : "+v"(raw));
  sum.raw = raw;
#endif
}

/// The dot product in each lane of `Quads` quads of weights, which have `Bits` bits, and as many
/// quads of activations. This form sums in 16 bits for as long as that cannot overflow.
template <int Bits, int Quads>
class NarrowDot {
 public:
  /// With 8-bit weights even one pair could overflow, unless its activations differ in sign.
  static constexpr bool needs_opposite_signs = Bits == 8;
  /// What is to be taken off each weight.
  static constexpr int offset = 0;

  HWY_INLINE explicit NarrowDot(Words start) : narrow_(hn::Zero(shorts)), wide_(start) {}

  /// To be called for each quad in turn.
  HWY_INLINE void add(int quad, Words weights, Words activations) {
    const Shorts products = pair_products(weights, activations);
    narrow_ = quad % run == 0 ? products : hn::Add(narrow_, products);
    if (quad % run == run - 1) {
      wide_ = hn::Add(wide_, sum_pairs(narrow_));
      settle(wide_);
    } else {
      settle(narrow_);
    }
  }

  HWY_INLINE Words total() const { return wide_; }

 private:
  static constexpr unsigned largest_pair = 2 * 127 * ((1U << Bits) - 1);
  static constexpr int run = std::clamp<int>(std::bit_floor(32767 / largest_pair), 1, Quads);

  Shorts narrow_;
  Words wide_;
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// The same in one instruction a quad. It is written as assembly because no target of Highway's
/// enables just this extension.
template <int Bits, int Quads>
class VnniDot {
 public:
  static constexpr bool needs_opposite_signs = false;
  static constexpr int offset = 0;

  HWY_INLINE explicit VnniDot(Words start) : sum_(start) {}

  HWY_INLINE void add(int /*quad*/, Words weights, Words activations) {
    auto sum = sum_.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights.raw), "v"(activations.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights.raw), "x"(activations.raw));
#endif
    sum_.raw = sum;
  }

  HWY_INLINE Words total() const { return sum_; }

 private:
  Words sum_;
};
#elif HWY_TARGET == HWY_NEON
/// Adds the products of four signed bytes with four others to each lane.
HWY_INLINE Words signed_dot(Words sum, Words a, Words b) {
  asm(".arch_extension dotprod\n sdot %0.4s, %1.16b, %2.16b"
      : "+w"(sum.raw)
      : "w"(a.raw), "w"(b.raw));
  return sum;
}

HWY_INLINE Words mixed_dot(Words sum, Words unsigned_bytes, Words signed_bytes) {
  asm(".arch_extension i8mm\n usdot %0.4s, %1.16b, %2.16b"
      : "+w"(sum.raw)
      : "w"(unsigned_bytes.raw), "w"(signed_bytes.raw));
  return sum;
}

/// Each operand is two rows of eight bytes. Lane 2i + j gains the dot of row i of the first and row
/// j of the second.
HWY_INLINE Words mixed_matrix_product(Words sum, Words unsigned_rows, Words signed_rows) {
  asm(".arch_extension i8mm\n usmmla %0.4s, %1.16b, %2.16b"
      : "+w"(sum.raw)
      : "w"(unsigned_rows.raw), "w"(signed_rows.raw));
  return sum;
}

/// The same as NarrowDot, in one instruction a quad. Without i8mm, the weights must be signed.
template <int Bits, bool HasI8mm>
class ArmDot {
 public:
  static constexpr bool needs_opposite_signs = false;
  static constexpr int offset = Bits == 8 && !HasI8mm ? 128 : 0;

  HWY_INLINE explicit ArmDot(Words start) : sum_(start) {}

  HWY_INLINE void add(int /*quad*/, Words weights, Words activations) {
    sum_ = HasI8mm ? mixed_dot(sum_, weights, activations) : signed_dot(sum_, weights, activations);
  }

  HWY_INLINE Words total() const { return sum_; }

 private:
  Words sum_;
};

template <int Bits, int Quads>
using SignedDot = ArmDot<Bits, false>;
template <int Bits, int Quads>
using MixedDot = ArmDot<Bits, true>;
#endif

constexpr bool has_vnni_form = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

/// Adds `x` to `sum`; with VNNI, its short products with `y`. Without assembly, GCC would copy each
/// sum to another register and back.
template <bool Vnni>
HWY_INLINE void accumulate(Words& sum, Words x, [[maybe_unused]] Words y) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  auto raw = sum.raw;
  if constexpr (!Vnni) {
    asm("vpaddd %1, %0, %0" : "+v"(raw) : "v"(x.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX3) {
    asm("vpdpwssd %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(y.raw));
  } else {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(raw) : "x"(x.raw), "x"(y.raw));
  }
  sum.raw = raw;
#else
  sum = hn::Add(sum, x);
#endif
}

/// Adds the products of the shorts in `x` with those in each of `columns`.
template <bool Vnni, int Count>
HWY_INLINE void add_short_products(Words x, const Words (&columns)[Count], Words (&sums)[Count]) {
  WARPLOOM_UNROLL
  for (int v = 0; v < Count; v += 2) {
    // Measured on Zen 3: two products and then two sums beat taking turns.
    const Words first = Vnni ? columns[v] : short_products(x, columns[v]);
    const Words second = Vnni ? columns[v + 1] : short_products(x, columns[v + 1]);
    accumulate<Vnni>(sums[v], first, x);
    accumulate<Vnni>(sums[v + 1], second, x);
  }
}

}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
