// ir::MatrixScan. A block takes `cols` columns of one head through all tokens. A team of lanes
// holds a column in registers, and the block stages `chunk` tokens at a time in shared memory.
//
// Needs: threads, team, heads, groups, d, e, slot_count, is_delta_rule, in_place, and a function
// for each operand, which gives null if it is absent. args.rows is the number of tokens.

constexpr int cols = threads / team, col_blocks = (e + cols - 1) / cols;
constexpr int quads = (d + 4 * team - 1) / (4 * team), padded_d = quads * 4 * team;
constexpr int chunk = 4096 / padded_d < 32 ? 4096 / padded_d : 32;

struct Staged {
  alignas(16) f32 queries[chunk][padded_d];
  alignas(16) f32 keys[chunk][padded_d];
  f32 values[chunk][cols];
  f32 decay[chunk], rate[chunk];
};

// The lanes of a team are apart, so that neighbours reach neighbouring columns in memory.
f32 sum_of_team(f32 x) {
#pragma unroll
  for (int distance = 32 / team; distance < 32; distance *= 2) {
    x += __shfl_xor_sync(all_lanes, x, distance);
  }
  return x;
}

// `count` tokens, from token `first` of all rows' on.
void stage(const Args& args, Staged& staged, i64 first, int count, int head, int first_col) {
#pragma unroll 8
  for (int i = threadIdx.x; i < count * padded_d; i += threads) {
    const int t = i / padded_d, feature = i % padded_d;
    const i64 at = ((first + t) * groups + head / (heads / groups)) * d + feature;
    staged.queries[t][feature] = feature < d ? queries_of(args)[at] : 0;
    staged.keys[t][feature] = feature < d ? keys_of(args)[at] : 0;
  }
  for (int i = threadIdx.x; i < count * cols; i += threads) {
    const int t = i / cols, col = first_col + i % cols;
    staged.values[t][i % cols] =
        col < e ? values_of(args)[((first + t) * heads + head) * e + col] : 0;
  }
  if (const int t = threadIdx.x; t < count) {
    staged.decay[t] = expf(log_decay_of(args)[(first + t) * heads + head]);
    staged.rate[t] = rate_of(args)[(first + t) * heads + head];
  }
}

// Takes this thread's part of a column through staged token `t`, and gives the column's output.
f32 advance(f32 (&s)[quads][4], const Staged& staged, int t, int member, int col) {
  using Quad = Vector<f32, 4>;
  Quad k[quads];
  f32 recalled[4] = {}, output[4] = {};
#pragma unroll
  for (int i = 0; i < quads; ++i) {
    k[i] = reinterpret_cast<const Quad*>(staged.keys[t])[i * team + member];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      s[i][j] *= staged.decay[t];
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
  return sum_of_team(output[0] + output[1] + (output[2] + output[3]));
}

extern "C" __global__ void __launch_bounds__(threads)
    matrix_scan(const __grid_constant__ Args args) {
  __shared__ Staged staged;
  __shared__ f32 outputs[chunk][cols];
  let_next_step_start();
  wait_for_earlier_steps();

  const i64 tokens = args.rows, row = blockIdx.x / col_blocks / heads;
  const int head = blockIdx.x / col_blocks % heads, first_col = blockIdx.x % col_blocks * cols;
  const int member = threadIdx.x % 32 / (32 / team);
  const int col = threadIdx.x / 32 * (32 / team) + threadIdx.x % (32 / team);
  const i64 length = lengths_of(args) ? lengths_of(args)[row] : tokens;
  const i64 slot = slots_of(args) ? slots_of(args)[row] : row;
  if (!args.in_range(length, tokens + 1) || !args.in_range(slot, slot_count)) return;

  const bool resumes = state_of(args) && (!resume_of(args) || resume_of(args)[row] != 0);
  const i64 matrix = (slot * heads + head) * d * e + first_col + col;
  const auto for_each_element = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < quads * 4; ++i) {
      const int feature = (i / 4 * team + member) * 4 + i % 4;
      if (feature < d && first_col + col < e) visit(i / 4, i % 4, matrix + i64{feature} * e);
    }
  };
  f32 s[quads][4] = {};
  if (resumes) for_each_element([&](int i, int j, i64 at) { s[i][j] = state_of(args)[at]; });

  for (i64 first = 0; first < tokens; first += chunk) {
    const int count = static_cast<int>(op_max(op_min(length - first, i64{chunk}), i64{0}));
    stage(args, staged, row * tokens + first, count, head, first_col);
    __syncthreads();
#pragma unroll 2
    for (int t = 0; t < count; ++t) {
      const f32 output = advance(s, staged, t, member, col);
      if (member == 0) outputs[t][col] = output;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < chunk * cols; i += threads) {
      const int t = i / cols, c = i % cols;
      if (first + t >= tokens || first_col + c >= e) continue;
      output_of(args)[((row * tokens + first + t) * heads + head) * e + first_col + c] =
          t < count ? outputs[t][c] : 0;
    }
  }
  if (length > 0 || !in_place) {
    for_each_element([&](int i, int j, i64 at) { last_state_of(args)[at] = s[i][j]; });
  }
}
