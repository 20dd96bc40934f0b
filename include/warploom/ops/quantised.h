#pragma once

// Affine quantisation, in which a code stands for (code - zero_point) * scale. Scales and zero
// points broadcast against the codes. One that is absent is 1 or 0.

#include "warploom/ops.h"

namespace warploom {

/// Rounds halves to even, and saturates at the range of `dtype`, or of its lowest `bits` bits.
Tensor quantise_affine(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType dtype,
                       int bits = 0);

/// In f32.
Tensor dequantise_affine(const Tensor& codes, const Tensor& scale, const Tensor& zero_point);

struct Quantised {
  Tensor codes, scale, zero_point;
};

/// To u8, with the one scale and zero point that cover all of x, and zero.
Quantised quantise_dynamically(const Tensor& x);

/// Each byte of the last axis as 8 / `bits` codes, of which the first is in the lowest bits.
Tensor unpack_codes(const Tensor& bytes, int bits);

/// To and from the u8 codes of FP8 (E4M3). Values round to nearest even, and saturate at 448.
Tensor to_fp8(const Tensor& x);
Tensor from_fp8(const Tensor& codes);

/// As `linear`. With quantised weights, the CPU would round x to 8 bits for that. This keeps about
/// as many as f32 has, for three times the arithmetic there.
Tensor exact_linear(const Tensor& x, const Tensor& weight);

/// (a - a_zero) [..., m, k] by (b - b_zero) [..., k, n], for codes of 8 bits. The zero points do
/// not vary along k. As i32 the result is exact. As f32 it is faster, and rounds only past 2^24.
Tensor integer_matmul(const Tensor& a, const Tensor& b, const Tensor& a_zero = {},
                      const Tensor& b_zero = {}, DType result = DType::i32);

/// The same for `conv`, which pads with `x_zero`, a scalar. `weight_zero` is a scalar or [out].
/// `end_padding`, if it is given, replaces `options.padding` at the far end of each axis.
Tensor integer_conv(const Tensor& x, const Tensor& weight, const Tensor& x_zero = {},
                    const Tensor& weight_zero = {}, const ConvOptions& options = {},
                    const std::vector<std::int64_t>& end_padding = {}, DType result = DType::i32);

}  // namespace warploom
