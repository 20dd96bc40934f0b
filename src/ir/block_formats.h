#pragma once

// The quantised formats, each described once. The host compiler and NVRTC both read this file, so
// it uses no library.
//
// A format stores `values` consecutive elements of a row in a block of `bytes` bytes. Element i is
//
//     scale * (code - zero) - minimum
//
// where codes(block, i) gives the codes of elements i to i + 3 as the bytes of a word, lowest
// first, and affine(block, i) gives the scale and minimum, which `group` consecutive elements
// share. Codes have `bits` bits. In a format with a table, they stand for the levels of that table.

#ifndef __CUDACC_RTC__
#include <bit>
#include <cstring>

#include "base/half.h"
#include "warploom/types.h"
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

inline float f16_at(const Byte* address) {
#ifdef __CUDACC_RTC__
  return widen(*reinterpret_cast<const f16*>(address));
#else
  return f16_to_float(address[0] | address[1] << 8);
#endif
}

/// E4M3 has f16's layout with a shorter exponent, and one NaN where f16 has its largest values.
inline float e4m3_to_float(Word byte) {
  const Word magnitude = (byte & 0x7F) == 0x7F ? 0x7E00 : (byte & 0x7F) << 7;
  const auto bits = static_cast<unsigned short>((byte & 0x80) << 8 | magnitude);
#ifdef __CUDACC_RTC__
  return widen(f16{bits}) * 256;
#else
  return f16_to_float(bits) * 256;
#endif
}

/// E8M0 is the exponent of an f32. Its least value, 2^-127, is taken as zero.
inline float e8m0_to_float(Word byte) {
#ifdef __CUDACC_RTC__
  return __uint_as_float(byte << 23);
#else
  return std::bit_cast<float>(byte << 23);
#endif
}

/// From each byte of a word, `Bits` bits from `shift` on.
template <int Bits>
Word fields(Word word, int shift) {
  return word >> shift & 0x01010101U * ((1U << Bits) - 1);
}

/// Moves each of the four lowest bits to the bottom of a byte.
inline Word spread_bits(Word word) { return (word & 15) * 0x00204081U & 0x01010101U; }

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

// NOLINTBEGIN(readability-identifier-naming): these are the names that the formats go by.

struct Q4_0 : Format<32, 18, 32, 4, 8, false> {
  static Word codes(const Byte* b, int i) { return nibbles<2>(b + 2, i); }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), 0}; }
};

struct Q4_1 : Format<32, 20, 32, 4, 0, true> {
  static Word codes(const Byte* b, int i) { return nibbles<4>(b + 4, i); }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), -f16_at(b + 2)}; }
};

struct Q5_0 : Format<32, 22, 32, 5, 16, false> {
  static Word codes(const Byte* b, int i) {
    return nibbles<2>(b + 6, i) | spread_bits(word_at<2>(b + 2) >> i) << 4;
  }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), 0}; }
};

struct Q5_1 : Format<32, 24, 32, 5, 0, true> {
  static Word codes(const Byte* b, int i) {
    return nibbles<4>(b + 8, i) | spread_bits(word_at<4>(b + 4) >> i) << 4;
  }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), -f16_at(b + 2)}; }
};

struct Q8_0 : Format<32, 34, 32, 8, 128, false> {
  static Word codes(const Byte* b, int i) { return word_at<2>(b + 2 + i) ^ 0x80808080U; }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), 0}; }
};

struct Q2_K : Format<256, 84, 16, 2, 0, true>, TwoLevel<Q2_K, 4, 0> {
  static Word codes(const Byte* b, int i) {
    return fields<2>(word_at<4>(b + 16 + i / 128 * 32 + i % 32), i % 128 / 32 * 2);
  }
  static Affine units(const Byte* b) { return {f16_at(b + 80), f16_at(b + 82)}; }
  static Steps steps(const Byte* b, int i) { return {b[i / 16] & 15, b[i / 16] >> 4}; }
};

struct Q3_K : Format<256, 110, 16, 3, 4, false>, TwoLevel<Q3_K, 6, 32> {
  static Word codes(const Byte* b, int i) {
    return fields<2>(word_at<2>(b + 32 + i / 128 * 32 + i % 32), i % 128 / 32 * 2) |
           fields<1>(word_at<2>(b + i % 32), i / 32) << 2;
  }
  static Affine units(const Byte* b) { return {f16_at(b + 108), 0}; }
  static Steps steps(const Byte* b, int i) {
    const int g = i / 16;
    const int scale = (b[96 + g % 8] >> g / 8 * 4 & 15) | (b[104 + g % 4] >> g / 4 * 2 & 3) << 4;
    return {scale - 32, 0};
  }
};

struct Q4_K : Format<256, 144, 32, 4, 0, true>, TwoLevel<Q4_K, 6, 0> {
  static Word codes(const Byte* b, int i) {
    return fields<4>(word_at<4>(b + 16 + i / 64 * 32 + i % 32), i / 32 % 2 * 4);
  }
  static Affine units(const Byte* b) { return {f16_at(b), f16_at(b + 2)}; }
  // Eight scales and minima of 6 bits in 12 bytes; the last four borrow the others' top bits.
  static Steps steps(const Byte* b, int i) {
    const int shift = i / 32 % 4 * 8;
    const Word scales = word_at<4>(b + 4) >> shift, minima = word_at<4>(b + 8) >> shift;
    const Word low = word_at<4>(b + 12) >> shift;
    const Word scale = i < 128 ? scales & 63 : (low & 15) | (scales >> 2 & 48);
    const Word minimum = i < 128 ? minima & 63 : (low >> 4 & 15) | (minima >> 2 & 48);
    return {static_cast<int>(scale), static_cast<int>(minimum)};
  }
};

struct Q5_K : Format<256, 176, 32, 5, 0, true>, TwoLevel<Q5_K, 6, 0> {
  static Word codes(const Byte* b, int i) {
    return Q4_K::codes(b + 32, i) | fields<1>(word_at<4>(b + 16 + i % 32), i / 32) << 4;
  }
  static Affine units(const Byte* b) { return Q4_K::units(b); }
  static Steps steps(const Byte* b, int i) { return Q4_K::steps(b, i); }
};

struct Q6_K : Format<256, 210, 16, 6, 32, false>, TwoLevel<Q6_K, 8, 128> {
  static Word codes(const Byte* b, int i) {
    return fields<4>(word_at<2>(b + i / 128 * 64 + i % 64), i % 128 / 64 * 4) |
           fields<2>(word_at<2>(b + 128 + i / 128 * 32 + i % 32), i % 128 / 32 * 2) << 4;
  }
  static Affine units(const Byte* b) { return {f16_at(b + 208), 0}; }
  static Steps steps(const Byte* b, int i) { return {(b[192 + i / 16] ^ 128) - 128, 0}; }
};

// -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
using NonLinearLevels = Table<0x3F2D1801, 0x766A5D4F, 0xA6998D81, 0xF1D9C5B5>;

struct IQ4_NL : Format<32, 18, 32, 4, 128, false>, NonLinearLevels {
  static constexpr bool has_table = true;
  static Word codes(const Byte* b, int i) { return nibbles<2>(b + 2, i); }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), 0}; }
};

struct IQ4_XS : Format<256, 136, 32, 4, 128, false>, NonLinearLevels, TwoLevel<IQ4_XS, 6, 32> {
  static constexpr bool has_table = true;
  static Word codes(const Byte* b, int i) { return nibbles<4>(b + 8 + i / 32 * 16, i); }
  static Affine units(const Byte* b) { return {f16_at(b), 0}; }
  static Steps steps(const Byte* b, int i) {
    const int g = i / 32;
    const int scale = (b[4 + g / 2] >> g % 2 * 4 & 15) | (b[2 + g / 4] >> g % 4 * 2 & 3) << 4;
    return {scale - 32, 0};
  }
};

/// Twice the values of E2M1.
using DoubledLevels = Table<0x83828180, 0x8C888684, 0x7D7E7F80, 0x74787A7C>;

struct MXFP4 : Format<32, 17, 32, 4, 128, false>, DoubledLevels {
  static constexpr bool has_table = true;
  static Word codes(const Byte* b, int i) { return nibbles<1>(b + 1, i); }
  static Byte scale_byte(const Byte* b, int /*i*/) { return b[0]; }
  static Affine affine(const Byte* b, int /*i*/) { return {e8m0_to_float(b[0]) / 2, 0}; }
};

/// Our own block for NVFP4, whose files keep values and scales apart: two E4M3 scales, then 32 E2M1
/// values. The global scale is a factor in the graph.
struct NVFP4 : Format<32, 18, 16, 4, 128, false>, DoubledLevels {
  static constexpr bool has_table = true;
  static Word codes(const Byte* b, int i) { return nibbles<2>(b + 2, i); }
  static Byte scale_byte(const Byte* b, int i) { return b[i / 16]; }
  static Affine affine(const Byte* b, int i) { return {e4m3_to_float(scale_byte(b, i)) / 2, 0}; }
};

/// Plain E4M3 bytes, the one format that is not affine. Its scale is a factor in the graph.
struct FP8 {
  static constexpr int values = 16, bytes = 16;
};

// NOLINTEND(readability-identifier-naming)

/// Elements i to i + 3 of a block, for an i that is a multiple of 4.
template <typename F>
void decode_four(const Byte* block, int i, float* out) {
  Word codes = F::codes(block, i);
  if constexpr (F::has_table) codes = F::look_up(codes);
  const Affine affine = F::affine(block, i);
  for (int j = 0; j < 4; ++j) {
#ifdef __CUDACC_RTC__
    // A byte put into the mantissa of 2^23 is converted; the conversion unit is far slower.
    const float level =
        __uint_as_float(__byte_perm(codes, 0x4B000000, 0x7440 + j)) - (0x1p23f + F::zero);
#else
    const auto level = static_cast<float>(static_cast<int>(codes >> 8 * j & 255) - F::zero);
#endif
    out[j] = F::has_minimum ? affine.scale * level - affine.minimum : affine.scale * level;
  }
}

template <>
inline void decode_four<FP8>(const Byte* block, int i, float* out) {
  const Word bytes = word_at<4>(block + i);
  for (int j = 0; j < 4; ++j) out[j] = e4m3_to_float(bytes >> 8 * j & 255);
}

#ifndef __CUDACC_RTC__
/// Calls `visit` with a value of the format type that a quantised `dtype` stands for.
template <typename Visit>
decltype(auto) with_format(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::q4_0: return visit(Q4_0{});
    case DType::q4_1: return visit(Q4_1{});
    case DType::q5_0: return visit(Q5_0{});
    case DType::q5_1: return visit(Q5_1{});
    case DType::q8_0: return visit(Q8_0{});
    case DType::q2_k: return visit(Q2_K{});
    case DType::q3_k: return visit(Q3_K{});
    case DType::q4_k: return visit(Q4_K{});
    case DType::q5_k: return visit(Q5_K{});
    case DType::q6_k: return visit(Q6_K{});
    case DType::iq4_nl: return visit(IQ4_NL{});
    case DType::iq4_xs: return visit(IQ4_XS{});
    case DType::mxfp4: return visit(MXFP4{});
    case DType::nvfp4: return visit(NVFP4{});
    default: return visit(FP8{});
  }
}
#endif

}  // namespace warploom::ir::blocks
