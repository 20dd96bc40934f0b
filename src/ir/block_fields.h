#pragma once

// What the descriptions in block_formats.h are made of. NVRTC reads this file too.

#ifndef __CUDACC_RTC__
#include <bit>
#include <cstring>

#include "base/half.h"
#endif

namespace warploom::ir::blocks {

using Byte = unsigned char;
using Word = unsigned;

/// A GPU cannot load from an address that is less aligned than the value.
template <int Alignment>
Word word_at(const Byte* address) {
#ifdef __CUDACC_RTC__
  if constexpr (Alignment == 4) return *reinterpret_cast<const Word*>(address);
  if constexpr (Alignment == 1) {
    const auto lead = static_cast<Word>(reinterpret_cast<u64>(address) % 4);
    const auto* words = reinterpret_cast<const Word*>(address - lead);
    return __funnelshift_r(words[0], words[lead > 0 ? 1 : 0], 8 * lead);
  }
  const auto* halves = reinterpret_cast<const unsigned short*>(address);
  return halves[0] | Word{halves[1]} << 16;
#else
  Word word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
#endif
}

inline Word short_at(const Byte* address) {
#ifdef __CUDACC_RTC__
  return *reinterpret_cast<const unsigned short*>(address);
#else
  return address[0] | address[1] << 8;
#endif
}

inline float f16_from(Word bits) {
#ifdef __CUDACC_RTC__
  return widen(f16{static_cast<unsigned short>(bits)});
#else
  return f16_to_float(bits);
#endif
}

inline float f16_at(const Byte* address) { return f16_from(short_at(address)); }

inline float f32_from(Word bits) {
#ifdef __CUDACC_RTC__
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

/// E4M3 has f16's layout with a shorter exponent, and one NaN where f16 has its largest values.
inline float e4m3_to_float(Word byte) {
  const Word magnitude = (byte & 0x7F) == 0x7F ? 0x7E00 : (byte & 0x7F) << 7;
  return f16_from((byte & 0x80) << 8 | magnitude) * 256;
}

/// E8M0 is the exponent of an f32. Its least value, 2^-127, is taken as zero.
inline float e8m0_to_float(Word byte) { return f32_from(byte << 23); }

/// From each byte of a word, `Bits` bits from `shift` on.
template <int Bits>
Word fields(Word word, int shift) {
  return word >> shift & 0x01010101U * ((1U << Bits) - 1);
}

/// Moves each of the four lowest bits to the bottom of a byte.
constexpr Word spread_bits(Word word) { return (word & 15) * 0x00204081U & 0x01010101U; }

/// Of 32 codes in 16 bytes: the low halves of the bytes come first, then the high halves.
template <int Alignment>
Word nibbles(const Byte* bytes, int i) {
  return fields<4>(word_at<Alignment>(bytes + i % 16), i % 32 / 16 * 4);
}

struct Affine {
  float scale;
  float minimum;
};

template <int Values, int Bytes, int Group, int Bits, int Zero, bool HasMinimum>
struct Format {
  static constexpr int values = Values, bytes = Bytes, group = Group, bits = Bits, zero = Zero;
  static constexpr bool has_minimum = HasMinimum, has_table = false;
};

/// The scale and minimum of a group, as whole multiples of the two that its block holds.
struct Steps {
  int scale;
  int minimum;
};

/// For the formats `F` whose scales are themselves quantised: they give units(block) and
/// steps(block, i). Steps have `Bits` bits, and range from -`Zero` up.
template <typename F, int Bits, int Zero>
struct TwoLevel {  // NOLINT(bugprone-crtp-constructor-accessibility): formats are aggregates.
  static constexpr int step_bits = Bits, step_zero = Zero;
  static Affine affine(const Byte* b, int i) {
    const Affine units = F::units(b);
    const Steps steps = F::steps(b, i);
    return {units.scale * steps.scale, units.minimum * steps.minimum};
  }
};

/// The sixteen levels of a table, offset by 128 and packed four to a word.
template <Word A, Word B, Word C, Word D>
struct Table {
  static Word look_up(Word codes) {
#ifdef __CUDACC_RTC__
    const Word pairs = (codes | codes >> 4) & 0x00770077U, selector = pairs | pairs >> 8;
    const Word upper = fields<1>(codes, 3) * 255;
    return (__byte_perm(A, B, selector) & ~upper) | (__byte_perm(C, D, selector) & upper);
#else
    constexpr Word words[] = {A, B, C, D};
    Word levels = 0;
    for (int shift = 0; shift < 32; shift += 8) {
      const Word code = codes >> shift & 15;
      levels |= (words[code / 4] >> code % 4 * 8 & 255) << shift;
    }
    return levels;
#endif
  }
};

}  // namespace warploom::ir::blocks
