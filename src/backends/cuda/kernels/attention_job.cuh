// What the attention kernels share: which queries a block has, and which keys they see.
// The generator defines the constants used here and the `*_at` and `*_count` functions.

__forceinline__ int tile_count(const Args& args) {
  return (group * query_count(args) + tile - 1) / tile;
}

// exp(score - peak), where both may be -inf.
f32 weight_of(f32 score, f32 peak) { return score == -INFINITY_F32 ? 0 : __expf(score - peak); }

// A tile of (query, head) pairs that share a row and a kv head.
struct Job {
  Job(const Args& args, int index)
      : args(args),
        first_pair(index % tile_count(args) * tile),
        kv_head(index / tile_count(args) % kv_heads),
        row(index / tile_count(args) / kv_heads) {
    length = length_at(args, row);
    if (!args.in_range(length, key_count(args) + 1)) length = 0;
  }

  // Entries past the last pair repeat it.
  bool has(int i) const { return first_pair + i < group * query_count(args); }
  int pair(int i) const { return min(first_pair + i, group * query_count(args) - 1); }
  int query(int i) const { return pair(i) / group; }
  int head(int i) const { return kv_head * group + pair(i) % group; }

  // Entry i sees the keys from lowest(i) up to highest(i). Both grow with i.
  int highest(int i) const { return causal ? length - query_count(args) + query(i) + 1 : length; }
  int lowest(int i) const { return window > 0 ? max(highest(i) - window, 0) : 0; }

  const Args& args;
  int first_pair, kv_head;
  i64 row;
  int length;
};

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
