// The weights of few_row_matmul.cuh, decoded from their blocks on the way to the tensor cores.
//
// Decoding takes many small loads, which are slow from global memory. So a block first copies its
// rows, as they are, to shared memory, unless they are too long for it. The generator defines
// Stored, row_bytes, row_padding and copies_rows.

using Eight = Vector<u32, 4>;

struct Weights {
  // Sixteen consecutive values share a scale in every format.
  static constexpr int run = 2;
  static constexpr int copied_stride = row_bytes + row_padding;

  Weights(const Args& args, int first_column)
      : rows(args.operand<u8>(0)), first_column(first_column) {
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

  Eight load(int part, int column, int at) const {
    const u8* row = copies_rows
                        ? copy() + (part * tiles * 8 + column - first_column) * copied_stride
                        : rows + (i64{part} * n + column) * row_bytes;
    const Vector<f32, 8> values = decode<Stored, 8>(row, at);
    Eight x;
#pragma unroll
    for (int j = 0; j < 4; ++j) x.lane[j] = pack_pair(values.lane[2 * j], values.lane[2 * j + 1]);
    return x;
  }

  static u8* copy() {
    extern __shared__ __align__(16) u8 copied_rows[];
    return copied_rows;
  }

  const u8* rows;
  int first_column;
};
