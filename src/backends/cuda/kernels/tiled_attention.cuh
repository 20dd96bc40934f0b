// Attention over many queries on tensor cores, with any mask, bias, lengths and slots.
//
// Each warp keeps 16 of the block's queries in registers. Keys and values pass through shared
// memory a tile at a time, each arriving while the other is in use, and a running softmax joins the
// tiles. If there are too few jobs to fill the GPU, up to `splits` blocks share the keys of each.
// The sums of a wide head do not fit in one warp, so `slices` warps have the same queries and
// scores.

constexpr int own_e = e / slices;

// The padding puts the rows that load_matrices reads together in different banks.
template <int Features>
using Tile = Element[key_tile][Features + 8];

// No load can overtake a store, so each kind of load is done for the whole tile at once.
template <int Features>
__forceinline__ void start_tile(const Args& args, const Job& job, Tile<Features>& to, int first,
                                int end, auto token_at, auto scale_at) {
  constexpr int pieces = key_tile * Features / 8, trips = (pieces + threads - 1) / threads;
  constexpr bool has_bytes = sizeof *token_at(0, 0) == 1;
  // Threads past the last piece repeat it.
  const auto piece_of = [](int trip) { return min(trip * threads + int(threadIdx.x), pieces - 1); };
  const auto key_of = [&](int trip) { return first + piece_of(trip) / (Features / 8); };
  const auto feature_of = [&](int trip) { return piece_of(trip) % (Features / 8) * 8; };
  int slots[trips];
#pragma unroll
  for (int i = 0; i < trips; ++i) slots[i] = slot_at(args, job.row, min(key_of(i), end - 1));
#pragma unroll
  for (int i = 0; i < trips; ++i) {
    if (key_of(i) >= end || !args.in_range(slots[i], slot_count(args))) slots[i] = -1;
  }
  Vector<i8, 8> codes[has_bytes ? trips : 1];
  f32 factors[has_bytes ? trips : 1];
#pragma unroll
  for (int i = 0; i < trips; ++i) {
    const bool present = slots[i] >= 0;
    const int slot = present ? slots[i] : 0, j = present ? key_of(i) : 0;
    auto* from = token_at(slot, j) + feature_of(i);
    if constexpr (has_bytes) {
      codes[i] = vector_at<8>(from);
      factors[i] = scale_at(slot, j);
    } else {
      start_copy(&to[key_of(i) - first][feature_of(i)], from, present);
    }
  }
#pragma unroll
  for (int i = 0; has_bytes && i < trips; ++i) {
    f32 values[8];
#pragma unroll
    for (int x = 0; x < 8; ++x) values[x] = (slots[i] >= 0 ? factors[i] : 0) * codes[i].lane[x];
    vector_at<8>(&to[key_of(i) - first][feature_of(i)]) = narrow_all<Element>(values);
  }
}

// The last of a job's blocks to get here returns true, with the sums over all its keys. Each thread
// merges what the threads in its own place have left.
__forceinline__ bool merge_shares(const Args& args, int job, int split, int shares,
                                  f32 (&sum)[own_e / 8][4], f32 (&total)[2], f32 (&peak)[2]) {
  const auto record = [&](int share, int part) {
    return static_cast<float4*>(args.workspace) +
           ((i64{job} * splits + share) * (own_e / 8 + 1) + part) * threads + threadIdx.x;
  };
  *record(split, own_e / 8) = {peak[0], peak[1], total[0], total[1]};
#pragma unroll
  for (int x = 0; x < own_e / 8; ++x)
    *record(split, x) = {sum[x][0], sum[x][1], sum[x][2], sum[x][3]};
  if (!finishes_last(args.counters + job, shares)) return false;

  // In a fixed order, so that the result does not depend on which block came last.
  for (int share = 0; share < shares; ++share) {
    const float4 other = __ldcg(record(share, own_e / 8));
    peak[0] = fmaxf(peak[0], other.x);
    peak[1] = fmaxf(peak[1], other.y);
  }
  total[0] = total[1] = 0;
#pragma unroll
  for (int x = 0; x < own_e / 2; ++x) sum[x / 4][x % 4] = 0;
#pragma unroll 4
  for (int share = 0; share < shares; ++share) {
    const float4 other = __ldcg(record(share, own_e / 8));
    const f32 upper = weight_of(other.x, peak[0]), lower = weight_of(other.y, peak[1]);
    total[0] += other.z * upper;
    total[1] += other.w * lower;
#pragma unroll
    for (int x = 0; x < own_e / 8; ++x) {
      const float4 part = __ldcg(record(share, x));
      sum[x][0] += part.x * upper;
      sum[x][1] += part.y * upper;
      sum[x][2] += part.z * lower;
      sum[x][3] += part.w * lower;
    }
  }
  return true;
}

extern "C" __global__ __launch_bounds__(threads) void tiled_attention(
    const __grid_constant__ Args args) {
  const StepOrder order(args);
  order.wait_for_earlier_steps();
  // Under a causal mask the last tiles have the most keys, so they start first.
  const int job_index = (gridDim.x - 1 - blockIdx.x) / splits, split = blockIdx.x % splits;
  const Job job = job_in_grid(args, job_index);
  if (is_ragged && !job.has(0)) return;
  const int lane = threadIdx.x % 32, quarter = lane % 4;
  const int first_entry = threadIdx.x / 32 / slices * 16 + lane / 4;
  const int entries[2] = {first_entry, first_entry + 8};
  const int first_feature = threadIdx.x / 32 % slices * own_e;
  const int visible = max(job.highest(tile - 1) - job.lowest(0), 1);
  const int share =
      max((visible + splits * key_tile - 1) / (splits * key_tile) * key_tile, min_share);
  const int shares = (visible + share - 1) / share;
  if (split >= shares) return;
  const int begin = job.lowest(0) + split * share, end = min(begin + share, job.highest(tile - 1));

  extern __shared__ __align__(16) u8 shared_bytes[];
  auto& key = *reinterpret_cast<Tile<d>*>(shared_bytes);
  auto& value = *reinterpret_cast<Tile<e>*>(shared_bytes + sizeof key);
  const auto key_at = [&](i64 slot, int j) { return keys_at(args, slot, job.kv_head, j); };
  const auto value_at = [&](i64 slot, int j) { return values_at(args, slot, job.kv_head, j); };
  const auto key_scale = [&](i64 slot, int j) {
    return key_scale_at(args, slot, job.kv_head, j, 0);
  };
  const auto value_scale = [&](i64 slot, int j) {
    return value_scale_at(args, slot, job.kv_head, j, 0);
  };
  if (begin < end) start_tile<d>(args, job, key, begin, end, key_at, key_scale);

  u32 query[d / 16][4];
#pragma unroll
  for (int x = 0; x < d / 4; ++x) {
    const Element* features =
        queries_at(args, job.row, job.head(entries[x % 2]), job.query(entries[x % 2]));
    query[x / 4][x % 4] = *reinterpret_cast<const u32*>(features + x / 2 * 8 + quarter * 2);
  }

  f32 sum[own_e / 8][4] = {}, total[2] = {}, peak[2] = {-INFINITY_F32, -INFINITY_F32};
  for (int first = begin; first < end; first += key_tile) {
    f32 bias[2][key_tile / 4];
#pragma unroll
    for (int x = 0; x < key_tile / 2; ++x) {
      const int i = entries[x % 2], j = first + x / 4 * 8 + quarter * 2 + x / 2 % 2;
      bias[x % 2][x / 2] =
          bias_at(args, job.row, job.head(i), job.query(i), min(j, key_count(args) - 1));
    }
    finish_copies();
    start_tile<e>(args, job, value, first, end, value_at, value_scale);
    f32 score[key_tile / 8][4] = {};
#pragma unroll
    for (int x = 0; x < d / 16; ++x) {
#pragma unroll
      for (int j = 0; j < key_tile / 16; ++j) {
        u32 b[4];
        load_matrices<false>(b, &key[j * 16 + lane / 16 * 8 + lane % 8][x * 16 + lane / 8 % 2 * 8]);
        multiply_add(score[2 * j], query[x], b[0], b[1]);
        multiply_add(score[2 * j + 1], query[x], b[2], b[3]);
      }
    }
    finish_copies();
    if (first + key_tile < end)
      start_tile<d>(args, job, key, first + key_tile, end, key_at, key_scale);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = entries[half], lowest = job.lowest(i), highest = job.highest(i);
      f32 new_peak = peak[half];
#pragma unroll
      for (int x = 0; x < key_tile / 4; ++x) {
        const int j = first + x / 2 * 8 + quarter * 2 + x % 2;
        f32& s = score[x / 2][half * 2 + x % 2];
        s = j >= lowest && j < highest ? s * scale + bias[half][x] : -INFINITY_F32;
        new_peak = fmaxf(new_peak, s);
      }
      new_peak = reduce_across<4, f32>(new_peak, nullptr, [](f32 a, f32 b) { return fmaxf(a, b); });
      const f32 decay = weight_of(peak[half], new_peak);
      peak[half] = new_peak;
      total[half] *= decay;
#pragma unroll
      for (int x = 0; x < own_e / 4; ++x) sum[x / 2][half * 2 + x % 2] *= decay;
      const f32 shift = new_peak == -INFINITY_F32 ? 0 : new_peak;
#pragma unroll
      for (int x = 0; x < key_tile / 4; ++x) {
        f32& s = score[x / 2][half * 2 + x % 2];
        s = __expf(s - shift);
        total[half] += s;
      }
    }

#pragma unroll
    for (int j = 0; j < key_tile / 16; ++j) {
      const f32(&left)[4] = score[2 * j], (&right)[4] = score[2 * j + 1];
      const u32 weights[4] = {
          narrow_pair<Element>(left[0], left[1]), narrow_pair<Element>(left[2], left[3]),
          narrow_pair<Element>(right[0], right[1]), narrow_pair<Element>(right[2], right[3])};
#pragma unroll
      for (int x = 0; x < own_e / 16; ++x) {
        u32 b[4];
        load_matrices<true>(b, &value[j * 16 + lane % 16][first_feature + x * 16 + lane / 16 * 8]);
        multiply_add(sum[2 * x], weights, b[0], b[1]);
        multiply_add(sum[2 * x + 1], weights, b[2], b[3]);
      }
    }
  }

  if (splits > 1 && shares > 1 && !merge_shares(args, job_index, split, shares, sum, total, peak))
    return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const f32 whole =
        reduce_across<4, f32>(total[half], nullptr, [](f32 a, f32 b) { return a + b; });
    const int i = entries[half];
    const f32 factor = normaliser(args, job.head(i), peak[half], whole);
    if (!job.has(i)) continue;
    Element* features = result_at(args, job.row, job.head(i), job.query(i)) + first_feature;
#pragma unroll
    for (int x = 0; x < own_e / 8; ++x) {
      *reinterpret_cast<u32*>(features + x * 8 + quarter * 2) =
          narrow_pair<Element>(sum[x][half * 2] * factor, sum[x][half * 2 + 1] * factor);
    }
  }
}
