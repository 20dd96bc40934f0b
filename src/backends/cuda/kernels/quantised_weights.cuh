// The weights of few_row_matmul.cuh, decoded from their blocks on the way to the tensor cores.
//
// Decoding takes many small loads, which are slow from global memory. So a block first copies its
// rows, as they are, to shared memory, unless they are too long for it. The generator defines
// Stored, row_bytes, row_padding and copies_rows.

using Eight = Vector<u32, 4>;

// A code put into the mantissa of 2^15 becomes a float, and one multiply-add both scales it and
// takes 2^15 off again. That is inexact by 1/512 of a level, about what rounding to Element loses.
template <typename F>
void decode_sixteen(const u8* block, int i, f32 (&values)[16]) {
  if constexpr (IsFp8<F>) {
#pragma unroll
    for (int j = 0; j < 16; j += 4) decode_four<F>(block, i + j, values + j);
  } else {
    const Affine affine = F::affine(block, i);
    const f32 offset = -(0x1p15f + F::zero) * affine.scale - affine.minimum;
#pragma unroll
    for (int j = 0; j < 16; j += 4) {
      const u32 codes = levels_at<F>(block, i | j);
#pragma unroll
      for (int x = 0; x < 4; ++x) {
        const f32 raised = __uint_as_float(__byte_perm(codes, 0x47000000, 0x7404 + 16 * x));
        values[j + x] = fmaf(raised, affine.scale, offset);
      }
    }
  }
}

struct Weights {
  // Sixteen consecutive values share a scale in every format.
  static constexpr int run = 2;
  // Decoding is bound by instructions, so it needs more warps at once than streaming does.
  static constexpr int resident_blocks = has_prologue ? 3 : 4;
  static constexpr int copied_stride = row_bytes + row_padding;

  Weights(const Args& args, i64 first_row, int first_column)
      : rows(args.operand<u8>(0) + first_row * row_bytes), first_column(first_column) {
    if constexpr (copies_rows) {
      const int bytes = min(tiles * 8, n - first_column) * row_bytes;
      for (int part = 0; part < parts; ++part) {
        const u8* from = rows + (i64{part} * n + first_column) * row_bytes;
        u8* to = copy() + part * tiles * 8 * copied_stride;
        for (u32 at = threadIdx.x * 16; at < bytes; at += warps * 32 * 16) {
          start_copy(to + at + at / row_bytes * row_padding, from + at);
        }
      }
      finish_copies();
    }
  }

  void load(int part, int column, u32 at, Eight (&loaded)[run]) const {
    const u8* row = copies_rows
                        ? copy() + (part * tiles * 8 + column - first_column) * copied_stride
                        : rows + (i64{part} * n + column) * row_bytes;
    f32 values[16];
    decode_sixteen<Stored>(row + at / Stored::values * Stored::bytes, at % Stored::values / 16 * 16,
                           values);
#pragma unroll
    for (int j = 0; j < 8; ++j)
      loaded[j / 4].lane[j % 4] = narrow_pair<Element>(values[2 * j], values[2 * j + 1]);
  }

  static u8* copy() {
    extern __shared__ __align__(16) u8 copied_rows[];
    return copied_rows;
  }

  const u8* rows;
  int first_column;
};
