// Turns rows of weights in shared memory, as they are stored, into the left operands of the tensor
// cores. A step is 64 values of a warp's 16 rows; see multiply_add for what each thread gets.

using Fragments = u32[4][4];

// `rows` are this thread's rows r and r + 8, and `first` is a multiple of 64.
using RowPair = const u8* [2];

#if IS_QUANTISED

// How a pair of codes becomes Elements, given one word of `factors` for their group.
template <typename F>
struct Decoder {
  // A small code fits the mantissa of an Element, so both of a pair are scaled at once. Centred, it
  // magnifies the rounding of its factors least. Any other goes through the mantissa of 2^15.
  static constexpr bool is_small = F::bits <= 6 && !F::has_table;
  static constexpr int middle = F::has_minimum ? 1 << (F::bits - 1) : F::zero;

  static u32 codes_at(const u8* block, int i) { return levels_at<F>(block, i); }

  static u32 factors(const u8* block, int i) {
    const Affine affine = F::affine(block, i);
    // The zero point takes the scale's last byte, which rounding to Element would lose in any case.
    if constexpr (!is_small && F::has_minimum)
      return __byte_perm(__float_as_uint(affine.scale), u32(F::zero_point(block)), 0x3214);
    if (!is_small) return __float_as_uint(affine.scale);
    return narrow_pair<Element>(affine.scale,
                                F::has_minimum ? middle * affine.scale - affine.minimum : 0);
  }

  static u32 pair(u32 codes, u32 factors) {
    const u32 first = threadIdx.x % 2 * 2;
    if constexpr (is_small) {
      constexpr bool is_f16 = is_same<Element, f16>;
      constexpr u32 one = is_f16 ? 0x3C003C00 : 0x3F803F80,
                    lowered = ((is_f16 ? 0xE400 : 0xC300) + middle) * 0x10001U;
      const u32 raised = __byte_perm(codes, is_f16 ? 0x64 : 0x43, 0x4140 + first * 0x101);
      // Written so, the halves are repeated by the multiply-add itself.
      u32 scales, offsets;
      asm("{.reg .b16 s, o; mov.b32 {s, o}, %2; mov.b32 %0, {s, s}; mov.b32 %1, {o, o};}"
          : "=r"(scales), "=r"(offsets)
          : "r"(factors));
      return fma_pairs(fma_pairs(raised, one, lowered), scales, offsets);
    } else {
      const f32 scale = __uint_as_float(factors),
                offset = -(0x1p15f + (F::has_minimum ? factors & 255 : F::zero)) * scale;
      const auto value = [&](u32 byte) {
        return fmaf(__uint_as_float(__byte_perm(codes, 0x47000000, 0x7404 + 16 * byte)), scale,
                    offset);
      };
      return narrow_pair<Element>(value(first), value(first + 1));
    }
  }
};

// E2M1's bits, put at the end of an Element's exponent, are its value times a power of two.
template <typename F>
  requires(__is_base_of(DoubledLevels, F))
struct Decoder<F> {
  static u32 codes_at(const u8* block, int i) { return F::codes(block, i); }

  static u32 factors(const u8* block, int i) {
    const f32 scale = 2 * F::affine(block, i).scale;
    return narrow_pair<Element>(scale, scale);
  }

  static u32 pair(u32 codes, u32 factors) {
    constexpr bool is_f16 = is_same<Element, f16>;
    const u32 apart = __byte_perm(codes, 0, 0x4140 + threadIdx.x % 2 * 0x202);
    const u32 tiny = is_f16 ? (apart << 9 & 0x0E000E00) | (apart << 12 & 0x80008000)
                            : apart * (1 << 6 | 1 << 12) & 0x81C081C0;
    return fma_pairs(fma_pairs(tiny, is_f16 ? 0x74007400 : 0x7E807E80, 0), factors, 0);
  }
};

// Elements i and i + 1 of a block.
template <typename F>
u32 fp8_pair(const u8* block, int i) {
  const u8* bytes = block + F::codes_at + i;
#if __CUDA_ARCH__ >= 890
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;"
      : "=r"(halves)
      : "h"(*reinterpret_cast<const unsigned short*>(bytes)));
  if constexpr (is_same<Element, f16> && !F::has_scale) return halves;
  const auto pair = __builtin_bit_cast(Vector<f16, 2>, halves);
  const f32 first = widen(pair.lane[0]), second = widen(pair.lane[1]);
#else
  const f32 first = e4m3_to_float(bytes[0]), second = e4m3_to_float(bytes[1]);
#endif
  return narrow_pair<Element>(first * F::scale(block), second * F::scale(block));
}

template <typename F = Stored>
__forceinline__ void load_fragments(const RowPair& rows, int first, Fragments& a) {
  const u32 q = threadIdx.x % 4;
  if constexpr (IsFp8<F>) {
#pragma unroll
    for (int x = 0; x < 16; ++x) {
      const u32 at = first + x / 2 * 8;
      a[x / 4][x % 4] =
          fp8_pair<F>(rows[x % 2] + at / F::values * F::bytes, at % F::values + 2 * q);
    }
  } else {
    const auto block_of = [](const u8* row, u32 i) {
      constexpr int alignment = (F::bytes | 4) & -(F::bytes | 4);
      return static_cast<const u8*>(
          __builtin_assume_aligned(row + i / F::values * F::bytes, alignment));
    };
    // The four threads that have the same rows each work out the factors of a different group.
    u32 own[32 / F::group];
#pragma unroll
    for (int x = 0; x < 32 / F::group; ++x) {
      const u32 i = (first + 2 * x * F::group) | q / 2 * F::group;
      own[x] = Decoder<F>::factors(block_of(q % 2 == 0 ? rows[0] : rows[1], i), i % F::values);
    }
#pragma unroll
    for (int x = 0; x < 2 * 64 / F::group; ++x) {
      const int half = x % 2, group = x / 2;
      const u32 factors = __shfl_sync(all_lanes, own[x / 4], x % 4, 4);
#pragma unroll
      for (int at = group * F::group; at < (group + 1) * F::group; at += 8) {
        const u32 codes = Decoder<F>::codes_at(block_of(rows[half], first + at),
                                               (first + at) % F::values | q / 2 * 4);
        a[at / 16][at / 8 % 2 * 2 + half] = Decoder<F>::pair(codes, factors);
      }
    }
  }
}

#else

// Here the rows are the one whose address this thread gives to load_matrices.
__forceinline__ void load_fragments(const RowPair& rows, int first, Fragments& a) {
#pragma unroll
  for (int x = 0; x < 4; ++x)
    load_matrices<false>(a[x], rows[0] + 2 * (first + 16 * x + threadIdx.x % 32 / 16 * 8));
}

#endif
