// Attention for decoding, and for every case that tensor cores do not take: any mask, bias,
// lengths, slots and types, in f32 arithmetic.
//
// A block takes a job and one of `splits` shares of its keys. Each team of `team` threads streams
// through keys with a running softmax; teams, then warps, then blocks merge what they have.

constexpr int warps = threads / 32;
constexpr int teams = threads / team;
constexpr int key_vectors = (d + team * width - 1) / (team * width);
constexpr int value_vectors = (e + team * width - 1) / (team * width);

// A softmax-weighted sum over some of the keys, for one feature.
struct Partial {
  f32 peak, total, sum;
};

template <int Count, typename PartialAt>
Partial merge(PartialAt partial_at) {
  Partial parts[Count];
  Partial merged{-INFINITY_F32, 0, 0};
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    parts[i] = partial_at(i);
    merged.peak = op_max(merged.peak, parts[i].peak);
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const f32 weight = weight_of(parts[i].peak, merged.peak);
    merged.total += parts[i].total * weight;
    merged.sum += parts[i].sum * weight;
  }
  return merged;
}

#if IN_CLUSTER
#define CLUSTER __cluster_dims__(splits, 1, 1)

// A block's shared memory may be written only once that block has started.
void announce_block() { asm volatile("barrier.cluster.arrive.relaxed.aligned;"); }

// Each block of the cluster gathers a slice of the results in its shared memory.
void merge_blocks(const Args& /*args*/, auto own_partial, auto finish) {
  constexpr int slice = (tile * e + splits - 1) / splits;
  __shared__ float4 gathered[splits][slice];
  const int split = blockIdx.x % splits;
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  for (int index = threadIdx.x; index < tile * e; index += threads) {
    const Partial own = own_partial(index);
    float4* place = &gathered[split][index % slice];
    asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(index / slice));
    *place = {own.peak, own.total, own.sum, 0};
  }
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
  for (int i = threadIdx.x; i < min(slice, tile * e - split * slice); i += threads) {
    finish(split * slice + i, merge<splits>([&](int other) {
             return Partial{gathered[other][i].x, gathered[other][i].y, gathered[other][i].z};
           }));
  }
}
#else
#define CLUSTER

void announce_block() {}

// The block that ends last gathers them all from the workspace.
void merge_blocks(const Args& args, auto own_partial, auto finish) {
  const int split = blockIdx.x % splits, job_index = blockIdx.x / splits;
  float4* shares = static_cast<float4*>(args.workspace) + i64{job_index} * splits * tile * e;
  for (int index = threadIdx.x; index < tile * e; index += threads) {
    const Partial own = own_partial(index);
    shares[split * tile * e + index] = {own.peak, own.total, own.sum, 0};
  }
  if (!finishes_last(args.counters + job_index, splits)) return;
  for (int index = threadIdx.x; index < tile * e; index += threads) {
    finish(index, merge<splits>([&](int other) {
             const float4 stored = __ldcg(shares + other * tile * e + index);
             return Partial{stored.x, stored.y, stored.z};
           }));
  }
}
#endif

// Starts the first keys and values of this thread's team on their way from memory.
void prefetch_keys(const Args& args, const Job& job, int begin, int end) {
  const int feature = threadIdx.x % team * 32;
  for (int j = begin + threadIdx.x / team; j < min(end, begin + 8 * teams); j += teams) {
    const i64 slot = slot_at(args, job.row, j);
    if (static_cast<u64>(slot) >= slot_count(args) || feature >= max(d, e)) return;
    prefetch_to_l2(keys_at(args, slot, job.kv_head, j) + min(feature, d - 1));
    prefetch_to_l2(values_at(args, slot, job.kv_head, j) + min(feature, e - 1));
  }
}

extern "C" __global__ __launch_bounds__(threads, 2) CLUSTER
    void streaming_attention(const __grid_constant__ Args args) {
  const StepOrder order(args);
  announce_block();
  if (!places_are_settled) order.wait_for_earlier_steps();

  const int split = blockIdx.x % splits;
  const Job job = job_in_grid(args, blockIdx.x / splits);
  if (is_ragged && !job.has(0)) return;
  const int member = threadIdx.x % team;
  const auto feature_of = [&](int vector) { return (vector * team + member) * width; };
  const int share = (max(job.highest(tile - 1) - job.lowest(0), 0) + splits - 1) / splits;
  const int begin = job.lowest(0) + split * share, end = min(begin + share, job.highest(tile - 1));

  Vector<Key, width> key[unroll][key_vectors];
  Vector<Value, width> value[unroll][value_vectors];
  f32 key_scale[unroll], value_scale[unroll];
  const auto key_of = [&](int first, int u) { return first + u * teams + threadIdx.x / team; };
  const auto load_keys = [&](int first) {
    i64 slots[unroll];
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const int j = key_of(first, u);
      slots[u] = j < end ? slot_at(args, job.row, j) : 0;
    }
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const int j = key_of(first, u);
      const bool present = j < end && args.in_range(slots[u], slot_count(args));
      key_scale[u] = present ? key_scale_at(args, slots[u], job.kv_head, j, 0) : 1;
      value_scale[u] = present ? value_scale_at(args, slots[u], job.kv_head, j, 0) : 1;
#pragma unroll
      for (int v = 0; v < key_vectors; ++v) {
        key[u][v] = {};
        if (present && feature_of(v) < d) {
          key[u][v] = vector_at<width>(keys_at(args, slots[u], job.kv_head, j) + feature_of(v));
        }
      }
#pragma unroll
      for (int v = 0; v < value_vectors; ++v) {
        value[u][v] = {};
        if (present && feature_of(v) < e) {
          value[u][v] = vector_at<width>(values_at(args, slots[u], job.kv_head, j) + feature_of(v));
        }
      }
    }
  };
  if (places_are_settled && !keys_are_settled) {
    prefetch_keys(args, job, begin, end);
    order.wait_for_earlier_steps();
  }
  load_keys(begin);
  if (keys_are_settled) order.wait_for_earlier_steps();

  f32 query[tile][key_vectors][width], sum[tile][value_vectors][width] = {};
  f32 peak[tile], total[tile] = {};
#pragma unroll
  for (int i = 0; i < tile; ++i) {
    peak[i] = -INFINITY_F32;
#pragma unroll
    for (int v = 0; v < key_vectors; ++v) {
      Vector<Query, width> stored = {};
      if (feature_of(v) < d) {
        stored =
            vector_at<width>(queries_at(args, job.row, job.head(i), job.query(i)) + feature_of(v));
      }
#pragma unroll
      for (int x = 0; x < width; ++x) query[i][v][x] = widen(stored.lane[x]) * scale;
    }
  }

#pragma unroll 1
  for (int first = begin; first < end; first += unroll * teams) {
    if (first != begin) load_keys(first);
#pragma unroll
    for (int i = 0; i < tile; ++i) {
      const int lowest = job.lowest(i), highest = min(job.highest(i), end);
      f32 score[unroll], new_peak = peak[i];
#pragma unroll
      for (int u = 0; u < unroll; ++u) {
        f32 dot = 0;
#pragma unroll
        for (int x = 0; x < key_vectors * width; ++x) {
          dot += query[i][x / width][x % width] * widen(key[u][x / width].lane[x % width]);
        }
        dot = reduce_across<team, f32>(dot, nullptr, [](f32 a, f32 b) { return a + b; });
        const int j = key_of(first, u);
        const bool visible = j >= lowest && j < highest;
        score[u] = visible
                       ? dot * key_scale[u] + bias_at(args, job.row, job.head(i), job.query(i), j)
                       : -INFINITY_F32;
        new_peak = op_max(new_peak, score[u]);
      }
      const f32 decay = weight_of(peak[i], new_peak);
      peak[i] = new_peak;
      total[i] *= decay;
#pragma unroll
      for (int x = 0; x < value_vectors * width; ++x) sum[i][x / width][x % width] *= decay;
#pragma unroll
      for (int u = 0; u < unroll; ++u) {
        const f32 weight = weight_of(score[u], new_peak);
        total[i] += weight;
#pragma unroll
        for (int x = 0; x < value_vectors * width; ++x) {
          sum[i][x / width][x % width] +=
              weight * value_scale[u] * widen(value[u][x / width].lane[x % width]);
        }
      }
    }
  }

  // Merge the teams of each warp. A record is e sums, then the peak and the total.
  __shared__ f32 records[warps][tile][e + 2];
  const auto across_teams = [](f32 x, auto combine) {
#pragma unroll
    for (int distance = team; distance < 32; distance *= 2) {
      x = combine(x, __shfl_xor_sync(all_lanes, x, distance));
    }
    return x;
  };
  const auto add = [](f32 a, f32 b) { return a + b; };
#pragma unroll
  for (int i = 0; i < tile; ++i) {
    f32* record = records[threadIdx.x / 32][i];
    const f32 warp_peak = across_teams(peak[i], [](f32 a, f32 b) { return op_max(a, b); });
    const f32 weight = weight_of(peak[i], warp_peak);
    const f32 warp_total = across_teams(total[i] * weight, add);
    if (threadIdx.x % 32 == 0) {
      record[e] = warp_peak;
      record[e + 1] = warp_total;
    }
#pragma unroll
    for (int x = 0; x < value_vectors * width; ++x) {
      const f32 warp_sum = across_teams(sum[i][x / width][x % width] * weight, add);
      const int feature = feature_of(x / width) + x % width;
      if (threadIdx.x % 32 < team && feature < e) record[feature] = warp_sum;
    }
  }
  __syncthreads();

  const auto finish = [&](int index, Partial merged) {
    const int i = index / e;
    if (!job.has(i)) return;
    const f32 sink = weight_of(sink_at(args, job.head(i)), merged.peak);
    result_at(args, job.row, job.head(i), job.query(i))[index % e] =
        narrow<Result>(merged.total == 0 ? 0.0f : merged.sum / (merged.total + sink));
  };
  const auto merge_warps = [&](int index) {
    return merge<warps>([&](int warp) {
      const f32* record = records[warp][index / e];
      return Partial{record[e], record[e + 1], record[index % e]};
    });
  };
  if constexpr (splits == 1) {
    for (int index = threadIdx.x; index < tile * e; index += threads)
      finish(index, merge_warps(index));
  } else {
    merge_blocks(args, merge_warps, finish);
  }
}
