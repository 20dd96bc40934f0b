// A matmul of up to 16 rows: one pass over the weights, so its speed is that of memory.
//
// A block makes `tiles` tiles of 8 result columns, and its warps share out k. Tensor cores do the
// arithmetic, so 16 rows cost what one does. They only need both operands to agree on the order of
// k, so a thread loads 8 consecutive values of each, and nothing is shuffled.
//
// The generator defines Element, Index, m, n, k, parts, tiles, warps, rounds, lhs_stride,
// has_prologue, weights_are_fixed, rows_vary, prologue() and begin_epilogue(). Where rows vary, m
// is the most that there may be. Operand 0 is rhs, and without a prologue 1 is lhs. `Weights` comes
// from dense_weights.cuh or quantised_weights.cuh.

constexpr int products = parts * tiles;

extern "C" __global__ __launch_bounds__(32 * warps, Weights::resident_blocks) void few_row_matmul(
    const __grid_constant__ Args args) {
  const StepOrder order(args);
  const int warp = threadIdx.x / 32, row = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const int batch = blockIdx.x % batch_count(args);
  const int first_column = blockIdx.x / batch_count(args) * tiles * 8,
            rows = rows_vary ? args.rows : m;
  // A thread takes `Weights::run` rounds of 8 values from one place before it moves on.
  const auto k_at = [&](int round) {
    return (((round / Weights::run * warps + warp) * 4 + quarter) * Weights::run +
            round % Weights::run) *
           8;
  };
  if (is_indexed) order.wait_for_earlier_steps();
  const Weights source(args, i64{matrix_of(args, batch)} * parts * n, first_column);

  Eight weights[rounds][products];
  const auto load_weights = [&](int first_round) {
#pragma unroll
    for (int p = 0; p < products; ++p) {
      const int column = min(first_column + p % tiles * 8 + row, n - 1);
#pragma unroll
      for (int i = 0; i < rounds; i += Weights::run) {
        const int at = k_at(i) + first_round * warps * 32;
        Eight loaded[Weights::run] = {};
        if (k % (rounds * warps * 32) == 0 || at < k) source.load(p / tiles, column, at, loaded);
#pragma unroll
        for (int j = 0; j < Weights::run; ++j) weights[i + j][p] = loaded[j];
      }
    }
  };
  if (weights_are_fixed) load_weights(0);
  if (!is_indexed) order.wait_for_earlier_steps();
  if (!weights_are_fixed) load_weights(0);

  // Each result has a thread of its own, which loads the epilogue's operands before the product.
  const int result_row = threadIdx.x / (tiles * 8), result_column = threadIdx.x % (tiles * 8);
  const bool has_result = result_row < rows && first_column + result_column < n;
  const auto end_epilogue =
      begin_epilogue(args, has_result ? batch * m + result_row : 0,
                     has_result ? first_column + result_column : 0, has_result);

  __shared__ __align__(16) Element staged[has_prologue ? m * lhs_stride : 8];
  if constexpr (has_prologue) {
    prologue(args, staged);
    __syncthreads();
  }
  const auto lhs_at = [&](int lhs_row, int at) {
    Element* lhs = has_prologue ? staged : args.operand<Element>(1) + lhs_offset(args, batch, 0);
    if (lhs_row >= rows || at >= k) return Eight{};
    return *reinterpret_cast<const Eight*>(lhs + lhs_row * lhs_stride + at);
  };

  f32 sums[products][4] = {};
#pragma unroll 1
  for (int first_round = 0; first_round * warps * 32 < k; first_round += rounds) {
    if (first_round > 0) load_weights(first_round);
#pragma unroll
    for (int i = 0; i < rounds; ++i) {
      const int at = k_at(i) + first_round * warps * 32;
      const Eight top = lhs_at(row, at);
      const Eight bottom = m > 8 ? lhs_at(row + 8, at) : Eight{};
#pragma unroll
      for (int p = 0; p < products; ++p) {
#pragma unroll
        for (int j = 0; j < 4; j += 2) {
          multiply_add(sums[p], {top.lane[j], bottom.lane[j], top.lane[j + 1], bottom.lane[j + 1]},
                       weights[i][p].lane[j], weights[i][p].lane[j + 1]);
        }
      }
    }
  }

  __shared__ f32 partials[warps][m][products * 8];
#pragma unroll
  for (int p = 0; p < products; ++p) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int sum_row = row + j / 2 * 8;
      if (sum_row < m) partials[warp][sum_row][p * 8 + quarter * 2 + j % 2] = sums[p][j];
    }
  }
  __syncthreads();
  f32 results[parts][1] = {};
#pragma unroll
  for (int part = 0; part < parts; ++part) {
#pragma unroll
    for (int w = 0; w < warps; ++w) {
      results[part][0] += partials[w][min(result_row, m - 1)][part * tiles * 8 + result_column];
    }
  }
  end_epilogue(results);
}
