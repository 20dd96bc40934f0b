// Attention of many queries on Hopper's warpgroup tensor cores. Each block stays on its
// multiprocessor and works through many jobs.
//
// One thread keeps a ring of keys and values in shared memory filled. Each of `teams` warpgroups
// holds 64 of the job's queries in registers, and keeps a running softmax for them. While a team
// takes the exponentials of one round, the tensor cores weigh the values of the round before.
//
// hopper_attention.cpp defines the constants, multiply_keys() and multiply_values().

// Rows of 128 bytes, so more than 64 features make a second panel.
constexpr int panel_bytes = round_keys * 128;
constexpr int key_panels = (d + 63) / 64, value_panels = (e + 63) / 64;
constexpr int stage_bytes = (key_panels + value_panels) * panel_bytes;

using KeyRing = Ring<stages, stage_bytes>;
using Scores = f32[round_keys / 2];
using Weights = u32[round_keys / 16][4];
using Sums = f32[e / 2];

constexpr bool is_paged = page_size > 0;
constexpr int pieces = round_keys / piece_keys;

// Nothing past the last key that a query sees is read, since it may not be finite. Before a cache's
// or a page's first key, the copy engine gives zeros. So the rounds end at that last key; or, where
// they must follow the pages, a piece that would pass it is moved back.
struct Rounds {
  explicit Rounds(const Job& job) : end(max(job.highest(tile - 1), 0)) {
    const int begin = is_paged ? job.lowest(0) / piece_keys * piece_keys : job.lowest(0);
    count = max((end - begin + round_keys - 1) / round_keys, 1);
    first_key = is_paged ? begin : end - count * round_keys;
  }

  int shift(int key) const {
    return is_paged ? min(max(key + piece_keys - end, 0), piece_keys) : 0;
  }

  int end, first_key, count;
};

// The first tile of each row of a ragged batch.
__forceinline__ int* first_tiles() {
  if constexpr (is_ragged) {
    __shared__ int firsts[most_rows + 1];
    return firsts;
  }
  return nullptr;
}

__forceinline__ int job_count(const Args& args) {
  return kv_heads *
         (is_ragged ? first_tiles()[row_count(args)] : row_count(args) * tile_count(args));
}

// Later queries see more keys, so they start first.
__forceinline__ Job job_at(const Args& args, int index) {
  if constexpr (is_ragged) {
    const int at = first_tiles()[row_count(args)] - 1 - index / kv_heads;
    const int row = find_row(args, at, [](int other) { return first_tiles()[other]; });
    return {args, row, index % kv_heads, at - first_tiles()[row]};
  }
  const int tiles = tile_count(args), heads = row_count(args) * kv_heads;
  return job_in_grid(args, causal ? index % heads * tiles + tiles - 1 - index / heads : index);
}

void produce(const Args& args, const TensorMap& key_map, const TensorMap& value_map, KeyRing ring) {
  for (int index = blockIdx.x; index < job_count(args); index += gridDim.x) {
    const Job job = job_at(args, index);
    const Rounds rounds(job);
    const auto slot_of = [&](int key) {
      if (key >= rounds.end) return 0;
      const i64 wanted = slot_at(args, job.row, key);
      return args.in_range(wanted, slot_count(args)) ? int(wanted) : 0;
    };
    int slots[pieces] = {is_paged ? 0 : slot_of(0)};
#pragma unroll 1
    for (int round = 0; round < rounds.count; ++round, ring.advance()) {
      const int first = rounds.first_key + round * round_keys;
#pragma unroll
      for (int i = 0; is_paged && i < pieces; ++i) slots[i] = slot_of(first + i * piece_keys);
      ring.emptied().wait(ring.parity ^ 1);
      ring.filled().arrive_expecting(stage_bytes);
#pragma unroll
      for (int i = 0; i < pieces; ++i) {
        int position = first + i * piece_keys;
        if constexpr (is_paged) {
          position =
              position < rounds.end ? position % page_size - rounds.shift(position) : -piece_keys;
        }
#pragma unroll
        for (int panel = 0; panel < key_panels + value_panels; ++panel) {
          const bool is_key = panel < key_panels;
          start_box_copy<false>(
              ring.data() + panel * panel_bytes + i * piece_keys * 128,
              is_key ? key_map : value_map,
              {64 * (is_key ? panel : panel - key_panels), position, job.kv_head, slots[i], 0},
              ring.filled());
        }
      }
    }
  }
}

f32 power_of_two(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// What scores have yet to be multiplied by. With a bias, that is done before it is added.
#define late_scale (has_bias ? 1 : scale)

// Thread 4r + q of a warp has rows r and r + 8, and of each 8 columns, 2q and 2q + 1.
struct Softmax {
  static constexpr int half_of(int i) { return i / 2 % 2; }

  // Replaces scores by their weights, and sets `decay` to the factor for the earlier sums.
  __forceinline__ void advance(Scores& scores) {
    const f32 factor = late_scale * 1.44269504f;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 highest = peak[half];
#pragma unroll
      for (int i = 2 * half; i < round_keys / 2; i += 4)
        highest = fmaxf(highest, fmaxf(scores[i], scores[i + 1]));
      highest = reduce_across<4, f32>(highest, nullptr, [](f32 a, f32 b) { return fmaxf(a, b); });
      const f32 shift = highest == -INFINITY_F32 ? 0 : highest, offset = -shift * factor;
      // A bias may be so large that the offset overflows, or loses the scores in its rounding.
      const auto weigh = [&](f32 score) {
        return power_of_two(has_bias ? (score - shift) * factor : fmaf(score, factor, offset));
      };
      decay[half] = weigh(peak[half]);
      peak[half] = highest;
      total[half] *= decay[half];
#pragma unroll
      for (int i = 0; i < round_keys / 2; ++i) {
        if (half_of(i) == half) total[half] += scores[i] = weigh(scores[i]);
      }
    }
  }

  f32 peak[2] = {-INFINITY_F32, -INFINITY_F32}, total[2] = {}, decay[2];
};

// One warpgroup's share of a job.
struct Team {
  __forceinline__ Team(const Args& args, const Job& job, int team)
      : job(job),
        first_row(64 * team),
        row(first_row + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = row + 8 * half;
      const auto* pairs =
          reinterpret_cast<const u32*>(queries_at(args, job.row, job.head(i), job.query(i)));
#pragma unroll
      for (int at = 0; at < d / 8; ++at)
        query[at / 2][at % 2 * 2 + half] = pairs[4 * at + threadIdx.x % 4];
    }
  }

  __forceinline__ void start_scores(u32 stage) {
    begin_products();
#pragma unroll
    for (int step = 0; step < d / 16; ++step) {
      multiply_keys(scores, query[step], matrix_at(stage + step / 4 * panel_bytes) + step % 4 * 2,
                    step > 0);
    }
    end_products();
  }

  __forceinline__ void start_sums(u32 stage) {
    const u64 values = matrix_at(stage + key_panels * panel_bytes, panel_bytes);
    pin(sums);
    begin_products();
#pragma unroll
    for (int step = 0; step < round_keys / 16; ++step)
      multiply_values(sums, weights[step], values + step * 128, true);
    end_products();
  }

  __forceinline__ void add_bias(const Args& args, int first_key) {
#pragma unroll
    for (int i = 0; i < round_keys / 2; ++i) {
      const int pair = row + 8 * Softmax::half_of(i);
      const int key = max(first_key + int(threadIdx.x % 4 * 2) + i / 4 * 8 + i % 2, 0);
      scores[i] =
          fmaf(scores[i], scale, bias_at(args, job.row, job.head(pair), job.query(pair), key));
    }
  }

  __forceinline__ void weigh_scores(const Args& args, const Rounds& rounds, int round) {
    const int first_key = rounds.first_key + round * round_keys;
    pin(scores);
    if constexpr (has_bias) add_bias(args, first_key);
    if (first_key < job.lowest(first_row + 63) ||
        ((causal || is_paged) && first_key + round_keys > job.highest(first_row))) {
#pragma unroll
      for (int part = 0; part < 2 * pieces; ++part) {
        const int half = part % 2, first = first_key + part / 2 * piece_keys;
        const int own = first - rounds.shift(first) + threadIdx.x % 4 * 2;
        const int lowest = max(job.lowest(row + 8 * half), first) - own,
                  highest = job.highest(row + 8 * half) - own;
#pragma unroll
        for (int i = 0; i < piece_keys / 2; ++i) {
          const int key = i / 4 * 8 + i % 2;
          if (Softmax::half_of(i) == half && (key < lowest || (causal && key >= highest)))
            scores[part / 2 * piece_keys / 2 + i] = -INFINITY_F32;
        }
      }
    }
    softmax.advance(scores);
  }

  // The tensor cores must be done with the last weights and sums.
  __forceinline__ void take_weights() {
    pin(sums);
#pragma unroll
    for (int i = 0; i < e / 2; ++i) sums[i] *= softmax.decay[Softmax::half_of(i)];
#pragma unroll
    for (int i = 0; i < round_keys / 4; ++i)
      weights[i / 4][i % 4] = narrow_pair<Element>(scores[2 * i], scores[2 * i + 1]);
  }

  __forceinline__ void store(const Args& args) {
    pin(sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const f32 total =
          reduce_across<4, f32>(softmax.total[half], nullptr, [](f32 a, f32 b) { return a + b; });
      const int i = row + 8 * half;
      const f32 inverse = normaliser(args, job.head(i), softmax.peak[half] * late_scale, total);
      if (!job.has(i)) continue;
      auto* pairs = reinterpret_cast<u32*>(result_at(args, job.row, job.head(i), job.query(i)));
#pragma unroll
      for (int at = 0; at < e / 8; ++at) {
        pairs[4 * at + threadIdx.x % 4] = narrow_pair<Element>(
            sums[4 * at + 2 * half] * inverse, sums[4 * at + 2 * half + 1] * inverse);
      }
    }
  }

  const Job& job;
  int first_row, row;
  u32 query[d / 16][4];
  Scores scores;
  Weights weights;
  Sums sums = {};
  Softmax softmax;
};

__forceinline__ void consume(const Args& args, int number, KeyRing ring) {
  // The teams give the tensor cores their products in turn, so that some multiply while the others
  // take exponentials.
  const auto await_turn = [&] { asm volatile("bar.sync %0, 256;" ::"r"(1 + number) : "memory"); };
  const auto pass_turn = [&] {
    asm volatile("bar.arrive %0, 256;" ::"r"(1 + (number + 1) % teams) : "memory");
  };
  if (number == teams - 1) pass_turn();
#pragma unroll 1
  for (int index = blockIdx.x; index < job_count(args); index += gridDim.x) {
    const Job job = job_at(args, index);
    const Rounds rounds(job);
    Team team(args, job, number);
    ring.filled().wait(ring.parity);
    await_turn();
    team.start_scores(ring.data());
    pass_turn();
    wait_for_products<0>();
    team.weigh_scores(args, rounds, 0);
    team.take_weights();
#pragma unroll 1
    for (int round = 1; round < rounds.count; ++round) {
      const KeyRing last = ring;
      ring.advance();
      ring.filled().wait(ring.parity);
      await_turn();
      team.start_scores(ring.data());
      team.start_sums(last.data());
      pass_turn();
      wait_for_products<1>();
      team.weigh_scores(args, rounds, round);
      wait_for_products<0>();
      if (threadIdx.x % 32 == 0) last.emptied().arrive();
      team.take_weights();
    }
    team.start_sums(ring.data());
    wait_for_products<0>();
    if (threadIdx.x % 32 == 0) ring.emptied().arrive();
    ring.advance();
    team.store(args);
  }
  if (number == 0) await_turn();
}

extern "C" __global__ __launch_bounds__(128 * (teams + 1), 1) void hopper_attention(
    const __grid_constant__ Args args, const __grid_constant__ TensorMap key_map,
    const __grid_constant__ TensorMap value_map) {
  const StepOrder order(args);
  if (threadIdx.x == 0) {
    prefetch(key_map);
    prefetch(value_map);
    KeyRing().initialise(4 * teams);
  }
  __syncthreads();
  if (!places_are_fixed) order.wait_for_earlier_steps();
  if constexpr (is_ragged)
    sum_over_rows(args, first_tiles(), [](const Row& row) { return row.tiles(); });
  if (places_are_fixed) order.wait_for_earlier_steps();

  if (const int group = warpgroup(); group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(teams == 2 ? 24 : 32));
    if (threadIdx.x == 0) produce(args, key_map, value_map, {});
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(teams == 2 ? 240 : 160));
    consume(args, group - 1, {});
  }
}
