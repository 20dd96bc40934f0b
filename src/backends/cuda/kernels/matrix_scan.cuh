// ir::MatrixScan. A block takes `cols` columns of one head through all tokens. A team of lanes
// holds a column in registers. The block fetches `chunk` tokens while it works on those before.
//
// Needs: threads, team, heads, groups, d, e, slot_count, is_delta_rule, in_place, and a function
// for each operand, which gives null if it is absent. args.rows is the number of tokens.

constexpr int cols = threads / team, col_blocks = (e + cols - 1) / cols;
constexpr int quads = (d + 4 * team - 1) / (4 * team), padded_d = quads * 4 * team;
constexpr int chunk = 2048 / padded_d < 16 ? 2048 / padded_d : 16;

struct Staged {
  alignas(16) f32 queries[chunk][padded_d];
  alignas(16) f32 keys[chunk][padded_d];
  f32 values[chunk][cols];
  f32 log_decay[chunk], rate[chunk];
};

// The lanes of a team are apart, so that neighbours reach neighbouring columns in memory.
f32 sum_of_team(f32 x) {
#pragma unroll
  for (int distance = 32 / team; distance < 32; distance *= 2) {
    x += __shfl_xor_sync(all_lanes, x, distance);
  }
  return x;
}

// Starts to copy element `at` of `from`; or, unless it `exists`, a zero.
void copy_later(f32& to, const f32* from, i64 at, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(
                   static_cast<u32>(__cvta_generic_to_shared(&to))),
               "l"(from + (exists ? at : 0)), "r"(exists ? 4 : 0)
               : "memory");
}

// Starts to fetch `count` tokens, from token `first` of all rows' on.
void stage(const Args& args, Staged& staged, i64 first, int count, int head, int first_col) {
#pragma unroll 4
  for (int i = threadIdx.x; i < count * padded_d; i += threads) {
    const int t = i / padded_d, feature = i % padded_d;
    const i64 at = ((first + t) * groups + head / (heads / groups)) * d + feature;
    copy_later(staged.queries[t][feature], queries_of(args), at, feature < d);
    copy_later(staged.keys[t][feature], keys_of(args), at, feature < d);
  }
  for (int i = threadIdx.x; i < count * cols; i += threads) {
    const int t = i / cols, col = first_col + i % cols;
    const i64 at = ((first + t) * heads + head) * e + col;
    copy_later(staged.values[t][i % cols], values_of(args), at, col < e);
  }
  if (const int t = threadIdx.x; t < count) {
    copy_later(staged.log_decay[t], log_decay_of(args), (first + t) * heads + head, true);
    copy_later(staged.rate[t], rate_of(args), (first + t) * heads + head, true);
  }
}

// Takes this thread's part of a column through staged token `t`, and gives its part of the output.
f32 advance(f32 (&s)[quads][4], const Staged& staged, int t, int member, int col) {
  using Quad = Vector<f32, 4>;
  Quad k[quads];
  const f32 decay = expf(staged.log_decay[t]);
  f32 recalled[4] = {}, output[4] = {};
#pragma unroll
  for (int i = 0; i < quads; ++i) {
    k[i] = reinterpret_cast<const Quad*>(staged.keys[t])[i * team + member];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      s[i][j] *= decay;
      recalled[j] += s[i][j] * k[i].lane[j];
    }
  }
  f32 change = staged.values[t][col];
  if (is_delta_rule) change -= sum_of_team(recalled[0] + recalled[1] + (recalled[2] + recalled[3]));
  change *= staged.rate[t];
#pragma unroll
  for (int i = 0; i < quads; ++i) {
    const Quad q = reinterpret_cast<const Quad*>(staged.queries[t])[i * team + member];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      s[i][j] += k[i].lane[j] * change;
      output[j] += s[i][j] * q.lane[j];
    }
  }
  return output[0] + output[1] + (output[2] + output[3]);
}

extern "C" __global__ void __launch_bounds__(threads)
    matrix_scan(const __grid_constant__ Args args) {
  __shared__ Staged staged[2];
  __shared__ f32 outputs[chunk][team][cols + 4];  // Padded, so that no two lanes share a bank.
  const StepOrder order(args);
  order.wait_for_earlier_steps();

  const i64 row = blockIdx.x / col_blocks / heads;
  const int head = blockIdx.x / col_blocks % heads, first_col = blockIdx.x % col_blocks * cols;
  const int member = threadIdx.x % 32 / (32 / team);
  const int col = threadIdx.x / 32 * (32 / team) + threadIdx.x % (32 / team);
  const i64 length = lengths_of(args) ? lengths_of(args)[row] : args.rows;
  const i64 start = starts_of(args) ? starts_of(args)[row] : row * args.rows;
  const i64 tokens = starts_of(args) ? length : args.rows;
  const i64 slot = slots_of(args) ? slots_of(args)[row] : row;
  if (!args.in_range(length, args.rows + 1) || !args.in_range(slot, slot_count(args))) return;
  if (starts_of(args) && (!args.in_range(start, args.rows - length + 1) || length == 0)) return;

  const bool resumes = state_of(args) && (!resume_of(args) || resume_of(args)[row] != 0);
  const i64 matrix = (slot * heads + head) * d * e + first_col + col;
  const auto for_each_element = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < quads * 4; ++i) {
      const int feature = (i / 4 * team + member) * 4 + i % 4;
      if (feature < d && first_col + col < e) visit(i / 4, i % 4, matrix + i64{feature} * e);
    }
  };
  const auto count_from = [&](i64 first) {
    return static_cast<int>(op_max(op_min(length - first, i64{chunk}), i64{0}));
  };
  stage(args, staged[0], start, count_from(0), head, first_col);
  f32 s[quads][4] = {};
  if (resumes) for_each_element([&](int i, int j, i64 at) { s[i][j] = state_of(args)[at]; });

  int turn = 0;
  for (i64 first = 0; first < tokens; first += chunk, turn ^= 1) {
    const int count = count_from(first);
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    stage(args, staged[turn ^ 1], start + first + chunk, count_from(first + chunk), head,
          first_col);
#pragma unroll 4
    for (int t = 0; t < count; ++t)
      outputs[t][member][col] = advance(s, staged[turn], t, member, col);
    __syncthreads();
    for (int i = threadIdx.x; i < chunk * cols; i += threads) {
      const int t = i / cols, c = i % cols;
      if (first + t >= tokens || first_col + c >= e) continue;
      f32 total = 0;
#pragma unroll
      for (int part = 0; part < team; ++part) total += t < count ? outputs[t][part][c] : 0;
      output_of(args)[((start + first + t) * heads + head) * e + first_col + c] = total;
    }
  }
  if (length > 0 || !in_place) {
    for_each_element([&](int i, int j, i64 at) { last_state_of(args)[at] = s[i][j]; });
  }
}
