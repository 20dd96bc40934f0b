// Attention of a few queries in each row over a paged cache, on tensor cores. Reading the keys and
// values is all its cost, so they go from memory straight to the registers that multiply them.
//
// The keys of all jobs form one line of units, of which each block takes an equal share, however
// the rows differ in length. A warp takes 16 keys of a unit. The warps, and then the blocks that
// have parts of one job, merge their running softmaxes.
//
// The products are transposed: scores = keys * queries^T, and sums = values^T * weights, so that a
// tile needs only 8 pairs. Both operands need only agree on the order of features, so a thread
// loads consecutive ones.

constexpr int threads = 32 * warps, unit_keys = 16 * warps, slices = tile / 8;
constexpr int key_width = sizeof(Key) == 1 && d % 64 == 0 ? 16 : 8;
constexpr int value_width = sizeof(Value) == 1 && e % 128 == 0 ? 16 : e % 64 == 0 ? 8 : 4;
constexpr int key_loads = d / 4 / key_width, value_loads = e / 8 / value_width;

// A weight times a value's scale would be too small for f16.
constexpr f32 value_boost = sizeof(Value) == 1 ? 128 : 1;

// The signed low bytes of a word's halves, as Elements. Put in the mantissa of a power of two, a
// byte needs only a subtraction. bf16 has room for seven bits, so there the sign chooses what to
// subtract.
u32 widened(u32 bytes) {
  constexpr bool is_f16 = is_same<Element, f16>;
  const u32 raised = is_f16 ? (bytes & 0x00FF00FF) ^ 0x64806480 : (bytes & 0x007F007F) | 0x43004300;
  const u32 offsets = is_f16 ? 0xE480E480 : (bytes & 0x00800080) | 0xC300C300;
  return fma_pairs(raised, is_f16 ? 0x3C003C00 : 0x3F803F80, offsets);
}

// `Width` consecutive features of a key or a value.
template <typename T, int Width>
struct Features {
  static constexpr int count = Width * sizeof(T) / 4;

  // Used once, they bypass L1.
  void load(const T* from) {
    u32* w = words;
    if constexpr (count == 4) {
      asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                   : "l"(from));
    } else if constexpr (count == 2) {
      asm volatile("ld.global.cg.v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from));
    } else {
      asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(w[0]) : "l"(from));
    }
  }

  // These two give a pair of Elements.
  u32 neighbours(int i) const {
    if constexpr (sizeof(T) == 1)
      return widened(__byte_perm(words[i / 4], 0, 0x100 + i % 4 * 0x101));
    return words[i * sizeof(T) / 4];
  }
  u32 beside(const Features& other, int i) const {
    const u32 own = words[i * sizeof(T) / 4], others = other.words[i * sizeof(T) / 4];
    if constexpr (sizeof(T) == 1) return widened(__byte_perm(own, others, 0x400 + i % 4 * 0x101));
    return __byte_perm(own, others, i % 2 == 0 ? 0x5410 : 0x7632);
  }

  u32 words[count];
};

// The keys that any query of a row sees, from a multiple of 16 on.
struct Reach {
  Reach(const Row& row, bool is_whole)
      : lowest(window > 0 ? max(row.length - row.query_total + 1 - window, 0) : 0),
        begin(lowest / 16 * 16),
        units(is_whole ? 1 : max((row.length - begin + unit_keys - 1) / unit_keys, 1)) {}

  int lowest, begin, units;
};

// What a warp or a block has for one pair.
struct Partial {
  Vector<f32, 4> sums[e / 4];
  alignas(16) f32 peak;
  f32 total;
};

// Four features of the softmax-weighted sum over some partials.
struct Merged {
  void add(f32 other_peak, f32 other_total, const Vector<f32, 4>& other_sums) {
    const f32 highest = fmaxf(peak, other_peak);
    const f32 own = weight_of(peak, highest), other = weight_of(other_peak, highest);
    peak = highest;
    total = total * own + other_total * other;
#pragma unroll
    for (int j = 0; j < 4; ++j) sums.lane[j] = sums.lane[j] * own + other_sums.lane[j] * other;
  }

  void store(const Args& args, const Job& job, int i, int quad) const {
    const f32 factor = normaliser(args, job.head(i), peak, total) * (1 / value_boost);
    f32 result[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) result[j] = sums.lane[j] * factor;
    vector_at<4>(result_at(args, job.row, job.head(i), job.query(i)) + 4 * quad) =
        narrow_all<Element>(result);
  }

  f32 peak = -INFINITY_F32, total = 0;
  Vector<f32, 4> sums = {};
};

// One warp's way through the keys [begin, end) of a job. Thread 4r + q has the scores of keys r and
// r + 8 for the pairs 2q and 2q + 1 of each slice.
struct Walk {
  __forceinline__ Walk(const Args& args, const Job& job, int lowest, int begin, int end)
      : args(args), job(job), lowest(lowest), first(begin + threadIdx.x / 32 * 16), end(end) {
    find_pages(first);
  }

  // A key outside the range stands for the nearest inside it, which is known to be finite.
  int key_of(int step, int offset) const { return min(max(step + offset, lowest), end - 1); }
  // This thread loads two keys of a step, and then four values.
  int offset_of(int i) const { return i < 2 ? r + 8 * i : 2 * q + i % 2 + (i - 2) / 2 * 8; }

  // A step ahead of their use, so that no load waits for another.
  __forceinline__ void find_pages(int step) {
    if (step >= end) return;
#pragma unroll
    for (int i = 0; i < (steps_fit_pages ? 1 : 6); ++i)
      pages[i] = slot_at(args, job.row, steps_fit_pages ? step : key_of(step, offset_of(i)));
  }
  i64 page_of(int i) const {
    const i64 page = pages[steps_fit_pages ? 0 : i];
    return args.in_range(page, slot_count(args)) ? page : 0;
  }

  __forceinline__ void load_keys(int step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = key_of(step, offset_of(half));
      const i64 page = page_of(half);
      const Key* features = keys_at(args, page, job.kv_head, key) + q * key_width;
#pragma unroll
      for (int x = 0; x < key_loads; ++x) keys[half][x].load(features + x * 4 * key_width);
      key_scales[half] = key_scale_at(args, page, job.kv_head, key, 0);
      value_scales[half] = value_scale_at(args, page, job.kv_head, key, 0);
    }
  }

  __forceinline__ void load_values(int step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = key_of(step, offset_of(2 + i));
      const Value* features = values_at(args, page_of(2 + i), job.kv_head, key) + r * value_width;
#pragma unroll
      for (int x = 0; x < value_loads; ++x) values[i][x].load(features + x * 8 * value_width);
    }
    find_pages(step + unit_keys);
  }

  __forceinline__ void load_queries() {
#pragma unroll
    for (int s = 0; s < slices; ++s) {
      const Element* features =
          queries_at(args, job.row, job.head(8 * s + r), job.query(8 * s + r));
#pragma unroll
      for (int x = 0; x < d / 32; ++x) {
        constexpr int parts = key_width / 8;
        queries[s][x].load(features + (x / parts * 4 + q) * key_width + x % parts * 8);
      }
    }
  }

  __forceinline__ void score(f32 (&scores)[slices][4]) const {
#pragma unroll
    for (int at = 0; at < d / 4; at += 4) {
      const auto &upper = keys[0][at / key_width], &lower = keys[1][at / key_width];
      const int i = at % key_width;
      const u32 a[4] = {upper.neighbours(i), lower.neighbours(i), upper.neighbours(i + 2),
                        lower.neighbours(i + 2)};
#pragma unroll
      for (int s = 0; s < slices; ++s) {
        multiply_add(scores[s], a, queries[s][at / 8].neighbours(at % 8),
                     queries[s][at / 8].neighbours(at % 8 + 2));
      }
    }
#pragma unroll
    for (int x = 0; x < 4 * slices; ++x) scores[x / 4][x % 4] *= scale * key_scales[x % 4 / 2];
  }

  // One step of the running softmax. The weights are transposed, as the next product needs them.
  __forceinline__ void weigh(f32 (&scores)[4], const f32 (&factors)[2], int s, int step,
                             u32 (&weights)[2]) {
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const int i = 8 * s + 2 * q + j, low = job.lowest(i), high = min(job.highest(i), end);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int key = step + r + 8 * half;
        if (key < low || key >= high) scores[2 * half + j] = -INFINITY_F32;
      }
      f32 highest = fmaxf(peak[s][j], fmaxf(scores[j], scores[2 + j]));
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2)
        highest = fmaxf(highest, __shfl_xor_sync(all_lanes, highest, distance));
      const f32 decay = weight_of(peak[s][j], highest);
      peak[s][j] = highest;
      scores[j] = weight_of(scores[j], highest);
      scores[2 + j] = weight_of(scores[2 + j], highest);
      total[s][j] = total[s][j] * decay + scores[j] + scores[2 + j];
#pragma unroll
      for (int x = 0; x < e / 8; ++x) sums[s][x / 2][x % 2 * 2 + j] *= decay;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 pair = narrow_pair<Element>(scores[2 * half] * factors[half],
                                            scores[2 * half + 1] * factors[half]);
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                   : "=r"(weights[half])
                   : "r"(pair));
    }
  }

  __forceinline__ void blend(const u32 (&weights)[slices][2]) {
#pragma unroll
    for (int at = 0; at < e / 8; at += 2) {
      const int x = at / value_width, i = at % value_width;
      const u32 a[4] = {
          values[0][x].beside(values[1][x], i), values[0][x].beside(values[1][x], i + 1),
          values[2][x].beside(values[3][x], i), values[2][x].beside(values[3][x], i + 1)};
#pragma unroll
      for (int s = 0; s < slices; ++s)
        multiply_add(sums[s][at / 2], a, weights[s][0], weights[s][1]);
    }
  }

  // Each of the keys and the values is on its way again as soon as it has been used.
  __forceinline__ void run() {
    if (first >= end) return;
    load_keys(first);
    load_values(first);
    load_queries();
#pragma unroll 1
    for (int step = first; step < end; step += unit_keys) {
      const bool has_next = step + unit_keys < end;
      f32 scores[slices][4] = {};
      score(scores);
      const f32 factors[2] = {value_scales[0] * value_boost, value_scales[1] * value_boost};
      if (has_next) load_keys(step + unit_keys);
      u32 weights[slices][2];
#pragma unroll
      for (int s = 0; s < slices; ++s) weigh(scores[s], factors, s, step, weights[s]);
      blend(weights);
      if (has_next) load_values(step + unit_keys);
    }
  }

  __forceinline__ void store(Partial (&partials)[tile]) {
#pragma unroll
    for (int x = 0; x < 2 * slices; ++x) {
      const int s = x / 2, j = x % 2, i = 8 * s + 2 * q + j;
      f32 whole = total[s][j];
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2)
        whole += __shfl_xor_sync(all_lanes, whole, distance);
      if (!job.has(i)) continue;
      if (r == 0) partials[i].peak = peak[s][j], partials[i].total = whole;
#pragma unroll
      for (int at = 0; at < e / 8; at += 4) {
        const f32(&low)[4] = sums[s][at / 2], (&high)[4] = sums[s][at / 2 + 1];
        const int feature = (at / value_width * 8 + r) * value_width + at % value_width;
        partials[i].sums[feature / 4] = {low[j], low[2 + j], high[j], high[2 + j]};
      }
    }
  }

  const Args& args;
  const Job& job;
  const int lowest, first, end;
  const int r = threadIdx.x % 32 / 4, q = threadIdx.x % 4;

  i64 pages[steps_fit_pages ? 1 : 6];
  Features<Element, 8> queries[slices][d / 32];
  Features<Key, key_width> keys[2][key_loads];
  Features<Value, value_width> values[4][value_loads];
  f32 key_scales[2], value_scales[2];
  f32 sums[slices][e / 16][4] = {}, total[slices][2] = {};
  f32 peak[2][2] = {{-INFINITY_F32, -INFINITY_F32}, {-INFINITY_F32, -INFINITY_F32}};
};

// Merges the warps' partials for a job whose units are [first_unit, end_unit) of the line. If other
// blocks have some of those, the last to get here merges theirs too, in a fixed order.
__forceinline__ void merge(const Args& args, const Job& job, const Partial (&partials)[warps][tile],
                           int first_unit, int end_unit, int share) {
  const int first_block = first_unit / share, last_block = (end_unit - 1) / share;
  const int quads = min(tile, group * job.query_total - job.first_pair) * (e / 4);
  // A block may share its first job and its last.
  const auto record = [&](int block, int i) {
    return static_cast<Partial*>(args.workspace) +
           (2 * block + (first_unit > block * share)) * tile + i;
  };
  for (int index = threadIdx.x; index < quads; index += threads) {
    const int i = index / (e / 4), quad = index % (e / 4);
    Merged merged;
#pragma unroll
    for (const auto& own : partials) merged.add(own[i].peak, own[i].total, own[i].sums[quad]);
    if (first_block == last_block) {
      merged.store(args, job, i, quad);
    } else {
      Partial* to = record(blockIdx.x, i);
      to->sums[quad] = merged.sums;
      if (quad == 0) to->peak = merged.peak, to->total = merged.total;
    }
  }
  if (first_block == last_block) return __syncthreads();
  if (!finishes_last(args.counters + first_block, last_block - first_block + 1)) return;
  for (int index = threadIdx.x; index < quads; index += threads) {
    const int i = index / (e / 4), quad = index % (e / 4);
    Merged merged;
    constexpr int batch = 8;
    for (int first = first_block; first <= last_block; first += batch) {
      float4 sums[batch];
      float2 softmax[batch];
#pragma unroll
      for (int j = 0; j < batch; ++j) {
        const Partial* from = record(min(first + j, last_block), i);
        sums[j] = __ldcg(reinterpret_cast<const float4*>(from->sums + quad));
        softmax[j] = __ldcg(reinterpret_cast<const float2*>(&from->peak));
      }
#pragma unroll
      for (int j = 0; j < batch; ++j) {
        merged.add(first + j <= last_block ? softmax[j].x : -INFINITY_F32, softmax[j].y,
                   {sums[j].x, sums[j].y, sums[j].z, sums[j].w});
      }
    }
    merged.store(args, job, i, quad);
  }
}

extern "C" __global__ __launch_bounds__(threads, resident_blocks) void paged_attention(
    const __grid_constant__ Args args) {
  extern __shared__ __align__(16) u8 shared_bytes[];
  auto& partials = *reinterpret_cast<Partial(*)[warps][tile]>(shared_bytes);
  __shared__ int firsts[most_rows + 1];
  const StepOrder order(args);
  if (!places_are_fixed) order.wait_for_earlier_steps();

  // Merging blocks takes longer than a few units do, and gains little if most have a job anyway.
  const int jobs = row_count(args) * kv_heads,
            most_whole_keys = 4 * jobs > 3 * gridDim.x ? 1024 : 384;
  bool is_short = jobs <= gridDim.x;
  for (int row = threadIdx.x; is_short && row < row_count(args); row += threads) {
    is_short = min(length_at(args, row), window > 0 ? window : 1 << 30) <= most_whole_keys;
  }
  const bool is_whole = __syncthreads_and(is_short);
  sum_over_rows(args, firsts, [&](const Row& row) {
    return kv_heads * row.tiles() * Reach(row, is_whole).units;
  });
  const int units = firsts[row_count(args)], share = (units + gridDim.x - 1) / gridDim.x;
  const int first_own = blockIdx.x * share, end_own = min(first_own + share, units);
  if (places_are_fixed && units == 0 && blockIdx.x == 0) order.wait_for_earlier_steps();

#pragma unroll 1
  for (int at = first_own; at < end_own;) {
    const int row = find_row(args, at, [&](int other) { return firsts[other]; });
    const Reach reach(Row(args, row), is_whole);
    const int index = (at - firsts[row]) / reach.units, done = (at - firsts[row]) % reach.units;
    const int until = min(reach.units, done + end_own - at);
    const Job job(args, row, index % kv_heads, index / kv_heads);
    Walk walk(args, job, reach.lowest, reach.begin + done * unit_keys,
              until == reach.units ? job.length : reach.begin + until * unit_keys);
    if (places_are_fixed && at == first_own) order.wait_for_earlier_steps();
    walk.run();
    walk.store(partials[threadIdx.x / 32]);
    __syncthreads();
    merge(args, job, partials, at - done, at - done + reach.units, share);
    at += until - done;
  }
}
