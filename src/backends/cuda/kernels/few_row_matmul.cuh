// A matmul of up to 16 rows: one pass over the weights, so its speed is that of memory.
//
// A block makes `tiles` tiles of 8 result columns, and its warps share out k. Tensor cores do the
// arithmetic, so 16 rows cost what one does. They only need both operands to agree on the order of
// k, so a thread loads 8 consecutive values of each, and nothing is shuffled.
//
// The generator defines Element, Index, m, n, k, parts, tiles, warps, batch, lhs_stride,
// rhs_stride, has_prologue, weights_are_fixed, prologue() and epilogue(). Operands 0 and 1 are rhs
// and lhs.

constexpr int chunk = 32;  // Values of k that a warp takes at a time.
constexpr int rounds = (k + chunk * warps - 1) / (chunk * warps);
constexpr int products = parts * tiles;

using Eight = Vector<u32, 4>;

void multiply_add(f32 (&sum)[4], u32 top0, u32 bottom0, u32 top1, u32 bottom1, u32 weights0,
                  u32 weights1) {
#define MMA(type)                                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(top0), "r"(bottom0), "r"(top1), "r"(bottom1), "r"(weights0), "r"(weights1))
  if constexpr (is_same<Element, f16>) {
    MMA("f16");
  } else {
    MMA("bf16");
  }
}

// Weights are used once, so they bypass L1. Being volatile keeps the load ahead of the wait.
Eight stream(const Element* address) {
  Eight x;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.lane[0]), "=r"(x.lane[1]), "=r"(x.lane[2]), "=r"(x.lane[3])
               : "l"(address));
  return x;
}

extern "C" __global__ __launch_bounds__(32 * warps,
                                        2) void few_row_matmul(const __grid_constant__ Args args) {
  let_next_step_start();
  const int warp = threadIdx.x / 32, row = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const int first_column = blockIdx.x * tiles * 8;
  const auto k_at = [&](int round) { return (round * warps + warp) * chunk + quarter * 8; };

  Eight weights[batch][products];
  const auto load_weights = [&](int first_round) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
#pragma unroll
      for (int p = 0; p < products; ++p) {
        const i64 weight_row = p / tiles * n + min(first_column + p % tiles * 8 + row, n - 1);
        const int at = k_at(first_round + i);
        weights[i][p] =
            at < k ? stream(args.operand<Element>(0) + weight_row * rhs_stride + at) : Eight{};
      }
    }
  };
  if (weights_are_fixed) load_weights(0);
  wait_for_earlier_steps();
  if (!weights_are_fixed) load_weights(0);

  // Each result has a thread of its own, which loads the epilogue's operands before the product.
  const int result_row = threadIdx.x / (tiles * 8), result_column = threadIdx.x % (tiles * 8);
  const bool has_result = result_row < m && first_column + result_column < n;
  epilogue(
      args, has_result ? result_row : 0, has_result ? first_column + result_column : 0, has_result,
      [&](f32(&results)[parts]) {
        __shared__ __align__(16) Element staged[has_prologue ? m * lhs_stride : 8];
        if constexpr (has_prologue) {
          prologue(args, staged);
          __syncthreads();
        }
        const auto lhs_at = [&](int lhs_row, int at) {
          Element* lhs = has_prologue ? staged : args.operand<Element>(1);
          if (lhs_row >= m || at >= k) return Eight{};
          return *reinterpret_cast<const Eight*>(lhs + lhs_row * lhs_stride + at);
        };

        f32 sums[products][4] = {};
#pragma unroll 1
        for (int first_round = 0; first_round < rounds; first_round += batch) {
          if (first_round > 0) load_weights(first_round);
#pragma unroll
          for (int i = 0; i < batch; ++i) {
            const Eight top = lhs_at(row, k_at(first_round + i));
            const Eight bottom = m > 8 ? lhs_at(row + 8, k_at(first_round + i)) : Eight{};
#pragma unroll
            for (int p = 0; p < products; ++p) {
#pragma unroll
              for (int j = 0; j < 4; j += 2) {
                multiply_add(sums[p], top.lane[j], bottom.lane[j], top.lane[j + 1],
                             bottom.lane[j + 1], weights[i][p].lane[j], weights[i][p].lane[j + 1]);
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
#pragma unroll
        for (int part = 0; part < parts; ++part) {
          results[part] = 0;
#pragma unroll
          for (int w = 0; w < warps; ++w) {
            results[part] += partials[w][min(result_row, m - 1)][part * tiles * 8 + result_column];
          }
        }
      });
}
