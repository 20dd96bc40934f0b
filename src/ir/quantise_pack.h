#pragma once

// The inverses of `codes` and `affine` in block_formats.h. Each `pack` fills a block of zeros.

#include <array>
#include <cstdint>

#include "ir/block_formats.h"

namespace warploom::ir::blocks {

/// What a block stores. In a format with several groups, the scale and minimum of each are whole
/// multiples of the block's.
struct Fields {
  std::uint16_t scale = 0, minimum = 0;  ///< As f16.
  std::array<int, 16> scales{}, minima{};
  std::array<Byte, 256> codes{};
};

/// The multiples that a format can store.
struct Range {
  int lowest, highest;
};
constexpr Range multiples_of(Q2_K /*format*/) { return {0, 15}; }
constexpr Range multiples_of(Q3_K /*format*/) { return {-32, 31}; }
constexpr Range multiples_of(Q4_K /*format*/) { return {0, 63}; }
constexpr Range multiples_of(Q5_K /*format*/) { return {0, 63}; }
constexpr Range multiples_of(Q6_K /*format*/) { return {-128, 127}; }
constexpr Range multiples_of(IQ4_XS /*format*/) { return {-32, 31}; }

inline void put_f16(Byte* b, std::uint16_t bits) { std::memcpy(b, &bits, sizeof bits); }

/// Stores `Bits` bits of each value, from bit `from` on. `Stride` consecutive values go to as many
/// bytes; the next ones go to the higher bits of the same bytes, until those are full.
template <int Count, int Bits, int Stride, typename T>
void put_fields(Byte* b, const T* values, int from = 0, int offset = 0) {
  constexpr int layers = 8 / Bits;
  for (int run = 0; run < Count / Stride; ++run) {
    for (int i = 0; i < Stride; ++i) {
      const int field = (values[run * Stride + i] + offset) >> from & ((1 << Bits) - 1);
      b[run / layers * Stride + i] |= field << run % layers * Bits;
    }
  }
}

/// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL.
template <typename F>
void pack(F /*format*/, const Fields& f, Byte* b) {
  static_assert(F::values == 32 && F::group == 32);
  put_f16(b, f.scale);
  if (F::has_minimum) put_f16(b + 2, f.minimum ^ 0x8000);
  if (F::bits == 5) put_fields<32, 1, 1>(b + F::bytes - 20, f.codes.data(), 4);
  put_fields<32, 4, 16>(b + F::bytes - 16, f.codes.data());
}

inline void pack(Q8_0 /*format*/, const Fields& f, Byte* b) {
  put_f16(b, f.scale);
  put_fields<32, 8, 32>(b + 2, f.codes.data(), 0, 128);
}

inline void pack(Q2_K /*format*/, const Fields& f, Byte* b) {
  for (int g = 0; g < 16; ++g) b[g] = f.scales[g] | f.minima[g] << 4;
  put_fields<256, 2, 32>(b + 16, f.codes.data());
  put_f16(b + 80, f.scale);
  put_f16(b + 82, f.minimum);
}

inline void pack(Q3_K /*format*/, const Fields& f, Byte* b) {
  put_fields<256, 1, 32>(b, f.codes.data(), 2);
  put_fields<256, 2, 32>(b + 32, f.codes.data());
  put_fields<16, 4, 8>(b + 96, f.scales.data(), 0, 32);
  put_fields<16, 2, 4>(b + 104, f.scales.data(), 4, 32);
  put_f16(b + 108, f.scale);
}

inline void put_six_bit_scales(const Fields& f, Byte* b) {
  put_f16(b, f.scale);
  put_f16(b + 2, f.minimum);
  for (int g = 0; g < 4; ++g) {
    b[4 + g] = f.scales[g] | f.scales[g + 4] >> 4 << 6;
    b[8 + g] = f.minima[g] | f.minima[g + 4] >> 4 << 6;
    b[12 + g] = (f.scales[g + 4] & 15) | (f.minima[g + 4] & 15) << 4;
  }
}

inline void pack(Q4_K /*format*/, const Fields& f, Byte* b) {
  put_six_bit_scales(f, b);
  put_fields<256, 4, 32>(b + 16, f.codes.data());
}

inline void pack(Q5_K /*format*/, const Fields& f, Byte* b) {
  put_six_bit_scales(f, b);
  put_fields<256, 1, 32>(b + 16, f.codes.data(), 4);
  put_fields<256, 4, 32>(b + 48, f.codes.data());
}

inline void pack(Q6_K /*format*/, const Fields& f, Byte* b) {
  put_fields<256, 4, 64>(b, f.codes.data());
  put_fields<256, 2, 32>(b + 128, f.codes.data(), 4);
  put_fields<16, 8, 16>(b + 192, f.scales.data());
  put_f16(b + 208, f.scale);
}

inline void pack(IQ4_XS /*format*/, const Fields& f, Byte* b) {
  put_f16(b, f.scale);
  put_fields<8, 2, 1>(b + 2, f.scales.data(), 4, 32);
  put_fields<8, 4, 1>(b + 4, f.scales.data(), 0, 32);
  put_fields<256, 4, 16>(b + 8, f.codes.data());
}

/// Here the scale is an E8M0 byte.
inline void pack(MXFP4 /*format*/, const Fields& f, Byte* b) {
  b[0] = static_cast<Byte>(f.scale);
  put_fields<32, 4, 16>(b + 1, f.codes.data());
}

/// Here `scales` are E4M3 bytes.
inline void pack(NVFP4 /*format*/, const Fields& f, Byte* b) {
  put_fields<2, 8, 2>(b, f.scales.data());
  put_fields<32, 4, 16>(b + 2, f.codes.data());
}

}  // namespace warploom::ir::blocks
