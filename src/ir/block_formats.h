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
//
// The formats whose codes come from codebooks are in codebook_formats.h.

#ifndef __CUDACC_RTC__
#include "ir/block_fields.h"
#include "ir/codebook_formats.h"
#include "warploom/types.h"
#endif

namespace warploom::ir::blocks {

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

/// Five digits of base 3 to a byte, as a fraction of 256; the last four bytes have four each.
struct TQ1_0 : Format<256, 54, 32, 2, 1, false> {
  static Word codes(const Byte* b, int i) {
    const int digit = i < 160 ? i / 32 : i < 240 ? i / 16 - 10 : i / 4 - 60;
    const Word bytes = word_at<2>(b + (i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48));
    const auto power = static_cast<Word>(0x511B090301 >> 8 * digit & 255);
    const auto of_two = [&](Word two) { return ((two & 0xFF00FF) * power & 0xFF00FF) * 3; };
    return (of_two(bytes) >> 8 & 0x30003) | (of_two(bytes >> 8) & 0x3000300);
  }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b + 52), 0}; }
};

struct TQ2_0 : Format<256, 66, 32, 2, 1, false> {
  static Word codes(const Byte* b, int i) {
    return fields<2>(word_at<2>(b + i / 128 * 32 + i % 32), i % 128 / 32 * 2);
  }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b + 64), 0}; }
};

/// -1 and 1.
struct Q1_0 : Format<128, 18, 32, 1, 128, false>, Table<0x817F, 0, 0, 0> {
  static constexpr bool has_table = true;
  static Word codes(const Byte* b, int i) { return spread_bits(b[2 + i / 8] >> i % 8); }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), 0}; }
};

struct Q2_0 : Format<64, 18, 32, 2, 1, false> {
  static Word codes(const Byte* b, int i) {
    const Word twice = b[2 + i / 4] * 0x1001U;
    return fields<2>(twice | twice << 6, 0);
  }
  static Affine affine(const Byte* b, int /*i*/) { return {f16_at(b), 0}; }
};

/// Our own blocks for a group of AWQ, GPTQ and their like that GGUF's cannot hold exactly: an f32
/// scale, a zero point in a word, and the codes.
template <int Values, int Bits>
struct IntegerGroup : Format<Values, 8 + Values * Bits / 8, 32, Bits, 0, true> {
  static Word codes(const Byte* b, int i) {
    return Bits == 4 ? nibbles<4>(b + 8 + i / 32 * 16, i) : word_at<4>(b + 8 + i);
  }
  static float zero_point(const Byte* b) { return static_cast<float>(word_at<4>(b + 4)); }
  static Affine affine(const Byte* b, int /*i*/) {
    const float scale = f32_from(word_at<4>(b));
    return {scale, scale * zero_point(b)};
  }
};

using INT4_G32 = IntegerGroup<32, 4>;
using INT4_G128 = IntegerGroup<128, 4>;
using INT8_G32 = IntegerGroup<32, 8>;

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

/// E4M3 bytes from `codes_at` on, which are the formats that are not affine. Before them lies an
/// f32 scale, or else the scale is a factor in the graph.
template <int Values, bool HasScale>
struct FloatGroup {
  static constexpr int values = Values, codes_at = HasScale ? 4 : 0, bytes = codes_at + Values;
  static constexpr bool has_scale = HasScale;
  static float scale(const Byte* b) { return HasScale ? f32_from(word_at<4>(b)) : 1; }
};

using FP8 = FloatGroup<16, false>;
using FP8_G32 = FloatGroup<32, true>;
using FP8_G128 = FloatGroup<128, true>;

// NOLINTEND(readability-identifier-naming)

template <typename F>
concept IsFp8 = requires { F::has_scale; };

template <typename F>
concept HasZeroPoint = requires { &F::zero_point; };

/// Elements i to i + 3 of a block, for an i that is a multiple of 4.
template <typename F>
void decode_four(const Byte* block, int i, float* out) {
  Word codes = F::codes(block, i);
  if constexpr (F::has_table) codes = F::look_up(codes);
  const Affine affine = F::affine(block, i);
  float zero = F::zero;
  // Taken from the code, it leaves one rounding, where the minimum would add a second.
  if constexpr (HasZeroPoint<F>) zero = F::zero_point(block);
  for (int j = 0; j < 4; ++j) {
#ifdef __CUDACC_RTC__
    // A byte put into the mantissa of 2^23 is converted; the conversion unit is far slower.
    const float level =
        __uint_as_float(__byte_perm(codes, 0x4B000000, 0x7440 + j)) - (0x1p23f + zero);
#else
    const float level = static_cast<float>(codes >> 8 * j & 255) - zero;
#endif
    out[j] = F::has_minimum && !HasZeroPoint<F> ? affine.scale * level - affine.minimum
                                                : affine.scale * level;
  }
}

template <IsFp8 F>
void decode_four(const Byte* block, int i, float* out) {
  const Word bytes = word_at<4>(block + F::codes_at + i);
  for (int j = 0; j < 4; ++j) out[j] = e4m3_to_float(bytes >> 8 * j & 255) * F::scale(block);
}

#ifndef __CUDACC_RTC__
/// As with_format, for the types that have a quantiser.
template <typename Visit>
decltype(auto) with_writable_format(DType dtype, Visit&& visit) {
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

/// Calls `visit` with a value of the format type that a quantised `dtype` stands for.
template <typename Visit>
decltype(auto) with_format(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::iq1_s: return visit(IQ1_S{});
    case DType::iq1_m: return visit(IQ1_M{});
    case DType::iq2_xxs: return visit(IQ2_XXS{});
    case DType::iq2_xs: return visit(IQ2_XS{});
    case DType::iq2_s: return visit(IQ2_S{});
    case DType::iq3_xxs: return visit(IQ3_XXS{});
    case DType::iq3_s: return visit(IQ3_S{});
    case DType::tq1_0: return visit(TQ1_0{});
    case DType::tq2_0: return visit(TQ2_0{});
    case DType::q1_0: return visit(Q1_0{});
    case DType::q2_0: return visit(Q2_0{});
    case DType::int4_g32: return visit(INT4_G32{});
    case DType::int4_g128: return visit(INT4_G128{});
    case DType::int8_g32: return visit(INT8_G32{});
    case DType::fp8_g32: return visit(FP8_G32{});
    case DType::fp8_g128: return visit(FP8_G128{});
    default: return with_writable_format(dtype, visit);
  }
}

inline bool is_fp8(DType dtype) {
  return dtype == DType::fp8 || dtype == DType::fp8_g32 || dtype == DType::fp8_g128;
}

inline bool has_codebook(DType dtype) { return dtype >= DType::iq1_s && dtype <= DType::iq3_s; }
#endif

}  // namespace warploom::ir::blocks
