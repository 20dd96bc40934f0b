// An indexed matmul of any types and sizes, in f32. A warp makes one column of a tile of rows.
//
// Operands 0 and 1 are rhs and lhs. Sizes 0 to 2 are n, k and the offset of rhs.

#if IS_QUANTISED
constexpr int width = 4;
Vector<f32, width> weights_at(const Args& args, i64 at) {
  return decode<Stored, width>(args.operand<u8>(0), args.sizes[2] + at);
}
#else
constexpr int width = 1;
Vector<f32, width> weights_at(const Args& args, i64 at) {
  return {widen(args.operand<Stored>(0)[at])};
}
#endif

extern "C" __global__ __launch_bounds__(32 * warps) void grouped_matmul(
    const __grid_constant__ Args args) {
  const StepOrder order(args);
  order.wait_for_earlier_steps();
  const int n = args.sizes[0], k = args.sizes[1], column_tiles = (n + warps - 1) / warps;
  const int lane = threadIdx.x % 32, column = blockIdx.x % column_tiles * warps + threadIdx.x / 32;
  const RowTile& tile = row_tiles(args)[blockIdx.x / column_tiles];
  if (tile.matrix < 0 || column >= n) return;

  const Element* rows[tile_rows];
#pragma unroll
  for (int r = 0; r < tile_rows; ++r)
    rows[r] = args.operand<Element>(1) + lhs_row_offset(args, max(tile.rows[r], 0));

  f32 results[parts][1] = {};
#pragma unroll
  for (int part = 0; part < parts; ++part) {
    const i64 first = ((i64{tile.matrix} * parts + part) * n + column) * k;
    f32 sums[tile_rows] = {};
    for (int at = lane * width; at < k; at += 32 * width) {
      const Vector<f32, width> weights = weights_at(args, first + at);
#pragma unroll
      for (int x = 0; x < tile_rows * width; ++x)
        sums[x / width] += weights.lane[x % width] * widen(rows[x / width][at + x % width]);
    }
#pragma unroll
    for (int r = 0; r < tile_rows; ++r) {
      const f32 sum = reduce_across<32>(sums[r], sums, [](f32 a, f32 b) { return a + b; });
      if (lane == r) results[part][0] = sum;
    }
  }
  const int row = lane < tile_rows ? tile.rows[lane] : -1;
  begin_epilogue(args, max(row, 0), column, row >= 0)(results);
}
