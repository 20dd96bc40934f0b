// Follows ir/block_formats.h in the kernels that read quantised weights.

using namespace warploom::ir::blocks;

// Elements `at` to `at + N - 1` of a quantised array; `at` is a multiple of N.
template <typename F, int N>
Vector<f32, N> decode(const u8* blocks, auto at) {
  __builtin_assume(at >= 0);
  const u8* block = blocks + at / F::values * F::bytes;
  const int i = at % F::values;
  Vector<f32, N> values;
  if constexpr (N >= 4) {
#pragma unroll
    for (int j = 0; j < N; j += 4) decode_four<F>(block, i / N * N + j, values.lane + j);
  } else {
    f32 four[4];
    decode_four<F>(block, i / 4 * 4, four);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (j / N == i % 4 / N) values.lane[j % N] = four[j];
    }
  }
  return values;
}

// Four elements as bytes, each to be taken as scale * (byte - zero) - minimum.
template <typename F>
u32 levels_at(const u8* block, int i) {
  if constexpr (F::has_table) return F::look_up(F::codes(block, i));
  return F::codes(block, i);
}
