// What the attention kernels share: which queries a block has, and which keys they see.
// The generator defines the constants used here and the `*_at` and `*_count` functions.

// exp(score - peak), where both may be -inf.
f32 weight_of(f32 score, f32 peak) { return score == -INFINITY_F32 ? 0 : __expf(score - peak); }

// What turns a head's sums into its result. A sink has a share of the softmax, and no value.
__forceinline__ f32 normaliser(const Args& args, int head, f32 peak, f32 total) {
  return total == 0 ? 0 : __fdividef(1, total + weight_of(sink_at(args, head), peak));
}

// A row of the batch. It has no queries if they are another kernel's.
struct Row {
  __forceinline__ Row(const Args& args, int row) : query_total(query_count(args)) {
    length = length_at(args, row);
    if (!args.in_range(length, key_count(args) + 1)) length = 0;
    if constexpr (is_ragged) {
      const int tokens = query_count(args);
      first_query = start_at(args, row);
      query_total = start_at(args, row + 1) - first_query;
      const bool is_valid =
          args.in_range(first_query, row == 0 ? 1 : tokens + 1) &&
          args.in_range(tokens - first_query - query_total,
                        row + 1 == row_count(args) ? 1 : tokens - first_query + 1);
      if (!is_valid || query_total < least_queries || query_total > most_queries) query_total = 0;
    }
  }

  int tiles() const { return (group * query_total + tile - 1) / tile; }

  int first_query = 0, query_total, length;
};

// A tile of (query, head) pairs that share a row and a kv head.
struct Job : Row {
  __forceinline__ Job(const Args& args, int row, int kv_head, int tile_index)
      : Row(args, row), first_pair(tile_index * tile), kv_head(kv_head), row(row) {}

  // Entries past the last pair repeat it.
  bool has(int i) const { return first_pair + i < group * query_total; }
  int pair(int i) const { return min(first_pair + i, group * query_total - 1); }
  int query(int i) const { return first_query + pair(i) / group; }
  int head(int i) const { return kv_head * group + pair(i) % group; }

  // Entry i sees the keys from lowest(i) up to highest(i). Both grow with i.
  int highest(int i) const { return causal ? length - query_total + pair(i) / group + 1 : length; }
  int lowest(int i) const { return window > 0 ? max(highest(i) - window, 0) : 0; }

  int first_pair, kv_head;
  i64 row;
};

// The last row whose `first_of` is at most `index`.
__forceinline__ int find_row(const Args& args, int index, auto first_of) {
  int row = 0;
  for (int end = row_count(args); end - row > 1;) {
    const int middle = (row + end) / 2;
    (first_of(middle) <= index ? row : end) = middle;
  }
  return row;
}

__forceinline__ int tile_count(const Args& args) {
  return (group * query_count(args) + tile - 1) / tile;
}

// For a grid with a place for each job; see compile::job_count. An idle one does not have entry 0.
__forceinline__ Job job_in_grid(const Args& args, int index) {
  if constexpr (is_ragged) {
    for (int row = threadIdx.x; index == 0 && row < row_count(args); row += blockDim.x) {
      Row(args, row);  // The search below may pass over a row that is out of order.
    }
    const auto first_tile = [&](int row) { return start_at(args, row) * group / tile + row; };
    const int row = find_row(args, index / kv_heads, first_tile);
    return {args, row, index % kv_heads, max(index / kv_heads - first_tile(row), 0)};
  } else {
    const int tiles = tile_count(args);
    return {args, index / tiles / kv_heads, index / tiles % kv_heads, index % tiles};
  }
}

// For blocks that share out the work themselves. Sets firsts[r] to the sum of `work_of` over the
// rows before r, up to and with r = the number of rows. The whole block must call it.
__forceinline__ void sum_over_rows(const Args& args, int* firsts, auto work_of) {
  const int rows = row_count(args), each = rows / 32 + 1;
  for (int row = threadIdx.x; row <= rows; row += blockDim.x) {
    firsts[row] = row < rows ? work_of(Row(args, row)) : 0;
  }
  __syncthreads();
  if (threadIdx.x < 32) {
    const int begin = threadIdx.x * each, end = min(begin + each, rows + 1);
    int own = 0;
    for (int row = begin; row < end; ++row) own += firsts[row];
    int sum = own;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int below = __shfl_up_sync(all_lanes, sum, distance);
      if (threadIdx.x >= distance) sum += below;
    }
    for (int row = end - 1; row >= begin; --row) firsts[row] = sum -= firsts[row];
  }
  __syncthreads();
}

// True in the block that finishes last among the `blocks` of one job. The others' writes are then
// visible.
bool finishes_last(i32* counter, int blocks) {
  __shared__ bool is_last;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(reinterpret_cast<u32*>(counter), blocks - 1) == blocks - 1;
    __threadfence();
  }
  __syncthreads();
  return is_last;
}
