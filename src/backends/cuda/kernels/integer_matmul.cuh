// A matmul of a very few rows by quantised weights, which are never decoded: the activations are
// rounded to 8 bits instead, and four products of codes take one instruction.
//
// One block stays on each multiprocessor. A warp works alone through bands of columns, which it
// first copies to shared memory as they are stored, one band ahead if there is room. Each weight
// row is shared by `row_lanes` lanes, which take `unit` values at a time. The batches of an indexed
// matmul share out the blocks.
//
// integer_matmul.cpp defines the constants, Stored, prologue() and begin_epilogue(). Operand 0 is
// rhs, without a prologue 1 is lhs, and the last is the next matmul's weights.

constexpr int group = Stored::group, units = k / unit;
constexpr int band_columns = 32 / row_lanes / parts, bands = (n + band_columns - 1) / band_columns;

// `sum` is that of the values, and `lost` is what rounding took from it, times the middle code.
// With that put back, the error grows only with the codes' distance from their middle.
struct GroupScale {
  f32 scale, sum, lost;
};

// Spare groups pad it to an odd multiple of 16 bytes, which keeps lanes in different banks.
struct alignas(16) ActivationUnit {
  u32 codes[unit / 4];
  GroupScale groups[(unit_bytes - unit) / 12];
};

struct Shared {
  ActivationUnit activations[m][units];
  alignas(16) u8 weights[stages][busy_warps][parts][band_bytes];
  alignas(16) Element staged[has_prologue ? m * lhs_stride : 8];
};

constexpr f32 middle = Stored::has_minimum ? ((1 << Stored::bits) - 1) / 2.f : Stored::zero;

void round_activations(const Element* lhs, Shared& shared) {
#pragma unroll
  for (int first = 0; first < m * k; first += threads * 8) {
    const int at = min(first + int(threadIdx.x) * 8, m * k - 8), row = at / k, column = at % k;
    const Vector<Element, 8> stored =
        vector_at<8>(const_cast<Element*>(lhs) + row * lhs_stride + column);
    f32 largest = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) largest = op_max(largest, fabsf(widen(stored.lane[j])));
    largest =
        reduce_across<group / 8>(largest, &largest, [](f32 a, f32 b) { return op_max(a, b); });
    const f32 scale = largest * (1.f / 127),
              inverse = largest > 1e-30f ? __fdividef(127, largest) : 0;
    Vector<u32, 2> codes = {};
    f32 sum = 0;
    int rounded = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int code = __float2int_rn(widen(stored.lane[j]) * inverse);
      codes.lane[j / 4] |= (code & 255) << j % 4 * 8;
      sum += widen(stored.lane[j]);
      rounded += code;
    }
    sum = reduce_across<group / 8>(sum, &sum, [](f32 a, f32 b) { return a + b; });
    rounded = reduce_across<group / 8>(rounded, &rounded, [](int a, int b) { return a + b; });
    if (first + threadIdx.x * 8 >= m * k) break;
    ActivationUnit& to = shared.activations[row][column / unit];
    vector_at<2>(to.codes + column % unit / 4) = codes;
    to.groups[column % unit / group] = {scale, sum, middle * (sum - scale * rounded)};
  }
}

void multiply_unit(const u8* row, u32 index, const Shared& shared, f32 (&sums)[m]) {
  constexpr u32 per_block = Stored::values / unit,
                alignment = (Stored::bytes | 16) & -(Stored::bytes | 16);
  const auto* block = static_cast<const u8*>(
      __builtin_assume_aligned(row + index / per_block * Stored::bytes, alignment));
  const int first = index % per_block * unit;
#pragma unroll
  for (int g = 0; g < unit / group; ++g) {
    int dots[m] = {};
#pragma unroll
    for (int j = g * group; j < (g + 1) * group; j += 4) {
      const u32 codes = levels_at<Stored>(block, first | j);

#pragma unroll
      for (int r = 0; r < m; ++r) {
        asm("dp4a.u32.s32 %0, %1, %2, %0;"
            : "+r"(dots[r])
            : "r"(codes), "r"(shared.activations[r][index].codes[j / 4]));
      }
    }
    const Affine affine = Stored::affine(block, first | g * group);
    const f32 offset = Stored::has_minimum ? affine.minimum : Stored::zero * affine.scale;
#pragma unroll
    for (int r = 0; r < m; ++r) {
      const GroupScale x = shared.activations[r][index].groups[g];
      sums[r] += affine.scale * (x.scale * dots[r] + x.lost) - offset * x.sum;
    }
  }
}

// Weights are used once, so they are the first to leave L2.
u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// Both of these take a whole warp, and start on a multiple of 16 bytes.
void start_weights_copy(u8* to, const u8* from, int bytes) {
  for (int at = threadIdx.x % 32 * 16; at < bytes; at += 32 * 16) {
    const u32 address = __cvta_generic_to_shared(to + at);
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(address),
                 "l"(from + at), "l"(evict_first())
                 : "memory");
  }
}

void prefetch_weights(const u8* from, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 != 0 || bytes < 16) return;
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
               "r"(bytes / 16 * 16), "l"(evict_first()));
#else
  for (int at = threadIdx.x % 32 * 128; at < bytes; at += 32 * 128) prefetch_to_l2(from + at);
#endif
}

extern "C" __global__ __launch_bounds__(threads,
                                        1) void integer_matmul(const __grid_constant__ Args args) {
  const StepOrder order(args);
  extern __shared__ __align__(16) u8 shared_bytes[];
  Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int batch = blockIdx.x % batch_count(args), blocks = gridDim.x / batch_count(args);
  const int stride = blocks * busy_warps;
  int band = warp < busy_warps ? warp * blocks + blockIdx.x / batch_count(args) : bands;
  if (is_indexed) order.wait_for_earlier_steps();
  const i64 matrix = matrix_of(args, batch);

  // Copies start on a multiple of 16 bytes, which may lie before the first row.
  const auto start_of = [&](int index, int part) {
    return ((matrix * parts + part) * n + index * band_columns) * row_bytes;
  };
  const auto for_each_part = [&](int index, auto visit) {
    if (index >= bands) return;
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      const i64 start = start_of(index, part);
      const int bytes = start % 16 + min(band_columns, n - index * band_columns) * row_bytes;
      visit(part, args.operand<u8>(0) + start / 16 * 16, bytes);
    }
  };
  const auto start_band = [&](int index, int stage) {
    for_each_part(index, [&](int part, const u8* from, int bytes) {
      start_weights_copy(shared.weights[stage][warp][part], from, bytes);
    });
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  const auto prefetch_band = [&](int index) {
    for_each_part(index, [](int, const u8* from, int bytes) { prefetch_weights(from, bytes); });
  };
  start_band(band, 0);
  prefetch_band(band + stride);
  prefetch_band(band + 2 * stride);
  if (!is_indexed) order.wait_for_earlier_steps();

  if constexpr (has_prologue) {
    prologue(args, shared.staged);
    __syncthreads();
  }
  round_activations(
      has_prologue ? shared.staged : args.operand<Element>(1) + lhs_offset(args, batch, 0), shared);
  if (stages == 2) start_band(band + stride, stages - 1);
  constexpr int piece = 32 * 128;
  for (int at = (warp * gridDim.x + blockIdx.x) * piece; at < lookahead_bytes;
       at += gridDim.x * threads / 32 * piece) {
    prefetch_weights(args.operand<u8>(operand_count - 1) + at, min(piece, lookahead_bytes - at));
  }
  __syncthreads();

  const int member = lane % row_lanes, part = lane / row_lanes % parts,
            within = lane / row_lanes / parts;
#pragma unroll 1
  for (int stage = 0; band < bands; band += stride, stage = (stage + 1) % stages) {
    const int column = band * band_columns + within;
    const bool has_result = part == 0 && member < m && column < n;
    const auto end_epilogue = begin_epilogue(args, has_result ? batch * m + member : 0,
                                             has_result ? column : 0, has_result);
    prefetch_band(band + 3 * stride);
    asm volatile("cp.async.wait_group %0;" ::"n"(stages - 1) : "memory");
    __syncwarp();
    const u8* row =
        shared.weights[stage][warp][part] + start_of(band, part) % 16 + within * row_bytes;
    f32 sums[m] = {};
#pragma unroll 2
    for (int index = member; index < units; index += row_lanes)
      multiply_unit(row, index, shared, sums);
    __syncwarp();
    start_band(band + stages * stride, stage);

    f32 results[parts][1] = {};
#pragma unroll
    for (int r = 0; r < m; ++r) {
      const f32 sum = reduce_across<row_lanes>(sums[r], sums, [](f32 a, f32 b) { return a + b; });
      if (member == r) results[0][0] = sum;
    }
    if constexpr (parts == 2)
      results[parts - 1][0] = __shfl_down_sync(all_lanes, results[0][0], row_lanes);
    end_epilogue(results);
  }
}
