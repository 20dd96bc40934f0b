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

// The levels of the four lowest codes of a word. A selector with its top bit set, as a negative
// code has, spreads the sign of a byte, and so gives zero here.
u32 e2m1_levels(u32 codes) {
  const auto magnitudes = [](u32 selectors) {
    u32 bytes;
    asm("prmt.b32 %0, 0x03020100, 0x0C080604, %1;" : "=r"(bytes) : "r"(selectors));
    return bytes;
  };
  return 0x80808080 + magnitudes(codes) - magnitudes(codes ^ 0x8888);
}

// Half the instructions of a table. The calls for one block share their loads and their look-ups.
template <typename F>
u32 e2m1_levels_at(const u8* block, int i) {
  const u8* first = block + F::bytes - 16;
  const u32 lead = reinterpret_cast<u64>(first) % 4, at = i % 16 / 4;
  const auto* words = reinterpret_cast<const u32*>(first - lead);
  const u32 codes = __funnelshift_r(words[at], words[at < 3 || lead > 0 ? at + 1 : at], 8 * lead);
  return __byte_perm(e2m1_levels(codes), e2m1_levels(codes >> 16), i < 16 ? 0x6420 : 0x7531);
}

// Four elements as bytes, each to be taken as scale * (byte - zero) - minimum.
template <typename F>
u32 levels_at(const u8* block, int i) {
  if constexpr (__is_base_of(DoubledLevels, F) && F::values == 32)
    return e2m1_levels_at<F>(block, i);
  if constexpr (F::has_table) return F::look_up(F::codes(block, i));
  return F::codes(block, i);
}
