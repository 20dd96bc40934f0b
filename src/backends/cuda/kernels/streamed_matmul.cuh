// A matmul whose weights stream through registers, where quantised ones are decoded. The product is
// transposed, so the weights are the tensor cores' left operand, and a tile may have few rows.
//
// A warp has 16 columns of the result. It copies their weights to shared memory as they are stored,
// a chunk of k at a time, and needs no other warp for that. The block shares the activations, in
// steps of 64. The blocks of a cluster each take a part of k. The sums then meet in shared memory,
// which also turns them round for the epilogue.
//
// The rows of an indexed matmul have been sorted into tiles, each with its own matrix.
//
// streamed_matmul.cpp defines the constants, the epilogue and, on Hopper, multiply().

// Adds up the cluster's sums for a share of the tile, and finishes those.
struct Finisher {
  static constexpr int row_vectors = part_columns / epilogue_lanes,
                       vectors = tile_rows * row_vectors;
  static constexpr int trips = (vectors + splits * threads - 1) / (splits * threads);
  static constexpr int batch = trips < 8 ? trips : 8;

  __forceinline__ void finish() const {
#pragma unroll 1
    for (int trip = 0; trip < trips; trip += batch) {
      if (IS_INDEXED && tile.row(trip * threads / row_vectors) < 0) break;
      finish_batch<0>(trip);
    }
  }

  // No load can overtake a store, so a batch starts all its loads first.
  template <int Done>
  __forceinline__ void finish_batch(int first_trip) const {
    const int index = ((first_trip + Done) * splits + blockIdx.x % splits) * threads + threadIdx.x;
    const int row = min(index / row_vectors, tile_rows - 1),
              column = index % row_vectors * epilogue_lanes;
    const int r = tile.row(row), c = tile.first_column() + column;
    const bool is_inside = index < vectors && r >= 0 && c < n;
    const auto end_epilogue = begin_epilogue(args, is_inside ? r : 0, is_inside ? c : 0, is_inside);
    f32 results[parts][epilogue_lanes] = {};
#pragma unroll
    for (int x = 0; x < splits * parts; ++x) {
      f32* place = reinterpret_cast<f32*>(shared_memory()) + row * result_stride +
                   x % parts * part_columns + column;
      if constexpr (splits > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(x / parts));
      const auto sums = vector_at<epilogue_lanes>(place);
#pragma unroll
      for (int j = 0; j < epilogue_lanes; ++j) results[x % parts][j] += sums.lane[j];
    }
    if constexpr (Done + 1 < batch) finish_batch<Done + 1>(first_trip);
    end_epilogue(results);
  }

  const Args& args;
  const Tile& tile;
};

// Without the warpgroup that only starts copies.
void meet_in_block() { asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory"); }

void meet() {
#if IS_HOPPER
  if constexpr (splits > 1) return meet_cluster();
#endif
  meet_in_block();
}

extern "C" __global__ __launch_bounds__(threads + 128 * IS_HOPPER, resident_blocks)
CLUSTER
void streamed_matmul(const __grid_constant__ Args args
#if IS_HOPPER && !IS_INDEXED
                     ,
                     const __grid_constant__ TensorMap lhs
#endif
) {
  const StepOrder order(args);
  const Tile tile(args);
  const int split = blockIdx.x % splits;
  const int first_chunk = split * chunks / splits, end_chunk = (split + 1) * chunks / splits;
  const int first_step = first_chunk * chunk_steps, end_step = min(end_chunk * chunk_steps, steps);

#if IS_HOPPER
  if (threadIdx.x == threads) Activations::StepRing().initialise(warps, IS_INDEXED ? 128 : 1);
#endif
  if (IS_INDEXED) order.wait_for_earlier_steps();
  if (tile.matrix() < 0) return;
#if IS_HOPPER && IS_INDEXED
  __syncthreads();
  if (warpgroup() == warps / 4) return Activations::produce(args, tile);
#elif IS_HOPPER
  if (threadIdx.x == threads) prefetch(lhs);
  __syncthreads();
  if (warpgroup() == warps / 4)
    return Activations::produce(order, lhs, tile.first_row(), first_step, end_step);
#endif
#if IS_HOPPER
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
#endif

  const Weights weights(args, tile);
  if (!weights_are_fixed) order.wait_for_earlier_steps();
#pragma unroll 1
  for (int slot = 0; slot < weight_stages - 1; ++slot) {
    if (first_chunk + slot < end_chunk) weights.start(first_chunk + slot, slot);
    if (IS_HOPPER) commit_copies();
  }
  if (weights_are_fixed) order.wait_for_earlier_steps();
#if IS_HOPPER
  Activations activations;
#else
  Activations activations(args, tile, first_step, end_step);
#endif

  Sums sums = {};
#if IS_HOPPER
  pin(sums);
#endif
  Fragments fragments[2];
#pragma unroll 1
  for (int chunk = first_chunk, slot = 0; chunk < end_chunk;
       ++chunk, slot = slot + 1 == weight_stages ? 0 : slot + 1) {
#pragma unroll
    for (int step = 0; step < chunk_steps; ++step) {
      if (steps % chunk_steps != 0 && chunk * chunk_steps + step >= steps) break;
      activations.begin_step(step == 0);
      if (const int later = chunk + weight_stages - 1; step == 0 && later < end_chunk) {
        weights.start(later, slot == 0 ? weight_stages - 1 : slot - 1);
      }
      if (step == 0 || !IS_HOPPER) commit_copies();
      weights.load(chunk, slot, step, fragments[step % 2]);
      activations.multiply_step(sums, fragments[step % 2], step == 0 && chunk == first_chunk);
    }
  }
#if IS_HOPPER
  wait_for_products<0>();
  pin(sums);
  meet_in_block();
  for (Activations::StepRing ring; threadIdx.x == 0 && ring.stage < stages; ++ring.stage) {
    ring.filled().retire();
    ring.emptied().retire();
  }
#endif

  meet_in_block();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int own = threadIdx.x % 32 / 4 + 8 * half - (weights.wanted - weights.column);
    f32* place = reinterpret_cast<f32*>(shared_memory()) + threadIdx.x % 4 * 2 * result_stride +
                 threadIdx.x / 32 * 16 + own;
#pragma unroll
    for (int x = 0; x < tile_rows / 4; ++x) {
      if (own >= 0) place[(x / 2 * 8 + x % 2) * result_stride] = sums[x / 2 * 4 + 2 * half + x % 2];
    }
  }
  meet();
  Finisher{args, tile}.finish();
  // A block's shared memory must outlive the others' reads.
  if (splits > 1) meet();
}
