#pragma once

// The formats of block_formats.h that store, for every eight values, the places of their
// magnitudes in a codebook, and their signs. NVRTC reads this file too.
//
// Looked up, the eight are codes of four bits, whose highest is the sign: octet(block, i) gives
// those around element i, the first four in the low halves of its bytes and the others in the high.

#ifndef __CUDACC_RTC__
#include <array>

#include "ir/block_fields.h"
#endif

namespace warploom::ir::blocks {

/// Where each table starts in `codebooks`. Those of IQ3 have entries of four codes. The last two
/// turn sign bits into those of an octet; of seven bits, the eighth makes their number even.
constexpr int iq1_book = 0, iq2_xxs_book = iq1_book + 2048, iq2_xs_book = iq2_xxs_book + 256,
              iq2_s_book = iq2_xs_book + 512, iq3_xxs_book = iq2_s_book + 1024,
              iq3_s_book = iq3_xxs_book + 256, seven_signs = iq3_s_book + 512,
              eight_signs = seven_signs + 128, codebook_words = eight_signs + 256;

#ifndef __CUDACC_RTC__
extern const std::array<Word, codebook_words> codebooks;
#endif

/// Each group's scale is an odd multiple of the block's unit, whose stored bits `F` gives as
/// step().
template <typename F, int Bytes, int Group>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): formats are aggregates.
struct Codebook : Format<256, Bytes, Group, 4, 128, false>, TwoLevel<F, 8, 0> {
  static constexpr bool has_table = true;
  static Word codes(const Byte* b, int i) { return fields<4>(F::octet(b, i), i % 8); }
  static Steps steps(const Byte* b, int i) { return {static_cast<int>(2 * F::step(b, i) + 1), 0}; }
};

/// Eight times -1, 0 and 1, moved up by an eighth or, with the sign bit, down.
using TernaryLevels = Table<0x898179, 0, 0x877F77, 0>;
// 8, 25, 43
using ThreeMagnitudes = Table<0xAB9988, 0, 0x556778, 0>;
// 4, 12, 20, 28, 36, 44, 52, 62
using EvenMagnitudes = Table<0x9C948C84, 0xBEB4ACA4, 0x646C747C, 0x424C545C>;
// 1, 3, 5, 7, 9, 11, 13, 15
using OddMagnitudes = Table<0x87858381, 0x8F8D8B89, 0x797B7D7F, 0x71737577>;

// NOLINTBEGIN(readability-identifier-naming): these are the names that the formats go by.

struct IQ1_S : Codebook<IQ1_S, 50, 32>, TernaryLevels {
  static Word rest(const Byte* b, int i) { return short_at(b + 34 + i / 32 * 2); }
  static Word octet(const Byte* b, int i) {
    const Word place = b[2 + i / 8] | (rest(b, i) >> i / 8 % 4 * 3 & 7) << 8;
    return codebooks[iq1_book + place] | (rest(b, i) >> 15) * 0x88888888U;
  }
  static Word step(const Byte* b, int i) { return rest(b, i) >> 12 & 7; }
  static Affine units(const Byte* b) { return {f16_at(b) / 8, 0}; }
};

struct IQ1_M : Codebook<IQ1_M, 56, 16>, TernaryLevels {
  static Word octet(const Byte* b, int i) {
    const Word rest = b[32 + i / 16] >> i / 8 % 2 * 4;
    return codebooks[iq1_book + (b[i / 8] | (rest & 7) << 8)] | (rest & 8) * 0x11111111U;
  }
  static Word step(const Byte* b, int i) {
    return short_at(b + 48 + i / 64 * 2) >> i / 16 % 4 * 3 & 7;
  }
  // Its f16 is spread over the top bits of the four shorts of steps.
  static Affine units(const Byte* b) {
    const Word low = word_at<4>(b + 48), high = word_at<4>(b + 52);
    const Word bits =
        (low >> 12 & 15) | (low >> 24 & 0xF0) | (high >> 4 & 0xF00) | (high >> 16 & 0xF000);
    return {f16_from(bits) / 8, 0};
  }
};

struct IQ2_XXS : Codebook<IQ2_XXS, 66, 32>, ThreeMagnitudes {
  static Word rest(const Byte* b, int i) { return word_at<2>(b + 6 + i / 32 * 8); }
  static Word octet(const Byte* b, int i) {
    return codebooks[iq2_xxs_book + b[2 + i / 32 * 8 + i / 8 % 4]] |
           codebooks[seven_signs + (rest(b, i) >> i / 8 % 4 * 7 & 127)];
  }
  static Word step(const Byte* b, int i) { return rest(b, i) >> 28; }
  static Affine units(const Byte* b) { return {f16_at(b) / 8, 0}; }
};

struct IQ2_XS : Codebook<IQ2_XS, 74, 16>, ThreeMagnitudes {
  static Word octet(const Byte* b, int i) {
    const Word both = short_at(b + 2 + i / 8 * 2);
    return codebooks[iq2_xs_book + (both & 511)] | codebooks[seven_signs + (both >> 9)];
  }
  static Word step(const Byte* b, int i) { return b[66 + i / 32] >> i / 16 % 2 * 4 & 15; }
  static Affine units(const Byte* b) { return {f16_at(b) / 8, 0}; }
};

struct IQ2_S : Codebook<IQ2_S, 82, 16>, ThreeMagnitudes {
  static Word octet(const Byte* b, int i) {
    const Word place = b[2 + i / 8] | (b[66 + i / 32] >> i / 8 % 4 * 2 & 3) << 8;
    return codebooks[iq2_s_book + place] | codebooks[eight_signs + b[34 + i / 8]];
  }
  static Word step(const Byte* b, int i) { return IQ2_XS::step(b + 8, i); }
  static Affine units(const Byte* b) { return {f16_at(b) / 8, 0}; }
};

struct IQ3_XXS : Codebook<IQ3_XXS, 98, 32>, EvenMagnitudes {
  static Word rest(const Byte* b, int i) { return word_at<2>(b + 66 + i / 32 * 4); }
  static Word octet(const Byte* b, int i) {
    const auto four = [&](int half) { return codebooks[iq3_xxs_book + b[2 + i / 8 * 2 + half]]; };
    return four(0) | four(1) << 4 | codebooks[seven_signs + (rest(b, i) >> i / 8 % 4 * 7 & 127)];
  }
  static Word step(const Byte* b, int i) { return rest(b, i) >> 28; }
  static Affine units(const Byte* b) { return {f16_at(b) / 4, 0}; }
};

struct IQ3_S : Codebook<IQ3_S, 110, 32>, OddMagnitudes {
  static Word octet(const Byte* b, int i) {
    const auto four = [&](int half) {
      const int quad = i / 8 * 2 + half;
      return codebooks[iq3_s_book + (b[2 + quad] | (b[66 + i / 32] >> quad % 8 & 1) << 8)];
    };
    return four(0) | four(1) << 4 | codebooks[eight_signs + b[74 + i / 8]];
  }
  static Word step(const Byte* b, int i) { return b[106 + i / 64] >> i / 32 % 2 * 4 & 15; }
  static Affine units(const Byte* b) { return {f16_at(b), 0}; }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace warploom::ir::blocks
