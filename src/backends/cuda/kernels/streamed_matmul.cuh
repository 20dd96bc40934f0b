// A matmul whose weights stream through registers, where quantised ones are decoded. The product is
// transposed, so the weights are the tensor cores' left operand, and a tile may have few rows.
//
// A warp has 16 columns of the result. It copies their weights to shared memory as they are stored,
// a chunk of k at a time, and needs no other warp for that. The block shares the activations, in
// steps of 64. The blocks of a cluster each take a part of k. The sums then meet in shared memory,
// which also turns them round for the epilogue.
//
// streamed_matmul.cpp defines the constants, the epilogue and, on Hopper, multiply().

constexpr int threads = 32 * warps, tile_columns = 16 * warps, part_columns = tile_columns / parts;
constexpr int steps = k / 64, chunks = (steps + chunk_steps - 1) / chunk_steps;
constexpr int step_bytes = tile_rows * 128, result_stride = tile_columns + 4;

using Sums = f32[tile_rows / 2];

u8* shared_memory() {
  extern __shared__ __align__(1024) u8 ring_bytes[];
  return ring_bytes;
}

void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// One warp's ring of chunks. Copies start on multiples of 16 bytes, which may lie before a chunk.
struct Weights {
  static constexpr bool is_aligned = row_bytes % 16 == 0 && chunk_bytes % 16 == 0;

  // Columns that would pass the last are moved back, so that their loads need no checks.
  Weights(const Args& args, int first_column)
      : wanted(first_column + threadIdx.x / 32 * 16 % part_columns),
        column(min(wanted, n - 16)),
        first_byte((i64{threadIdx.x / 32 * 16 / part_columns} * n + column) * row_bytes),
        all(args.operand<u8>(0)) {}

  u8* place(int slot, int row) const {
    return shared_memory() + weights_offset +
           (slot * tile_columns + threadIdx.x / 32 * 16 + row) * copied_stride;
  }
  int lead(int chunk, int row) const {
    return is_aligned ? 0 : (u32(first_byte) + row * row_bytes + chunk * chunk_bytes) % 16;
  }

  __forceinline__ void start(int chunk, int slot) const {
    const u8* from = all + first_byte + chunk * chunk_bytes;
    const int bytes =
        steps % chunk_steps == 0 ? chunk_bytes : min(chunk_bytes, used_bytes - chunk * chunk_bytes);
#pragma unroll
    for (int first = 0; first < 16 * pieces; first += 32) {
      const int index = first + threadIdx.x % 32, row = index / pieces, at = index % pieces * 16;
      if ((first + 32 > 16 * pieces && row >= 16) || at >= bytes + lead(chunk, row)) continue;
      const u32 to = __cvta_generic_to_shared(place(slot, row) + at);
      asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(to),
                   "l"(from + (row * row_bytes + at - lead(chunk, row)))
                   : "memory");
    }
  }

  __forceinline__ void load(int chunk, int slot, int step, Fragments& a) const {
    const int row = IS_QUANTISED ? threadIdx.x % 32 / 4 : threadIdx.x % 16;
    const RowPair rows = {place(slot, row) + lead(chunk, row),
                          place(slot, row + 8) + lead(chunk, row + 8)};
    load_fragments(rows, 64 * step, a);
  }

  int wanted, column;
  i64 first_byte;
  const u8* all;
};

#if IS_HOPPER

// The copy engine fills a ring, at the word of a warpgroup that does nothing else. The others drift
// apart, so that one decodes while another multiplies.
struct Activations {
  using StepRing = Ring<stages, step_bytes>;

  __forceinline__ static void produce(const StepOrder& order, const TensorMap& map, int first_row,
                                      int first_step, int end_step) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    order.wait_for_earlier_steps();
    if (threadIdx.x != threads) return;
    StepRing ring;
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, ring.advance()) {
      ring.emptied().wait(ring.parity ^ 1);
      ring.filled().arrive_expecting(step_bytes);
      start_box_copy<false>(ring.data(), map, {64 * step, first_row, 0, 0, 0}, ring.filled());
    }
  }

  __forceinline__ void begin_step(bool is_new_chunk) {
    if (!is_new_chunk) return;
    wait_for_copies<weight_stages - 2>();
    __syncwarp();
  }

  // The products run on while the next step is decoded.
  __forceinline__ void multiply_step(Sums& sums, Fragments& a, bool is_first) {
    ring.filled().wait(ring.parity);
    const u64 rows = matrix_at(ring.data());
#pragma unroll
    for (auto& fragment : a) pin(fragment);
    begin_products();
#pragma unroll
    for (int x = 0; x < 4; ++x) multiply(sums, a[x], rows + 2 * x, true);
    end_products();
    wait_for_products<1>();
    if (threadIdx.x % 32 == 0 && !is_first) last.arrive();
    last = ring.emptied();
    ring.advance();
  }

  StepRing ring;
  Barrier last{};
};

#else

// All threads copy, and so keep in step. Rows are swizzled as the copy engine would.
struct Activations {
  __forceinline__ Activations(const Args& args, int first_row, int first_step, int end_step)
      : args(args),
        first_row(first_row),
        step(first_step),
        next_step(first_step),
        end_step(end_step) {
    for (int i = 0; i < stages - 1; ++i) fetch(), commit_copies();
  }

  static u8* place(int step, int row, int piece) {
    return shared_memory() + step % stages * step_bytes + row * 128 + (piece ^ row % 8) * 16;
  }

  __forceinline__ void fetch() {
#pragma unroll
    for (int i = threadIdx.x; i < tile_rows * 8 && next_step < end_step; i += threads) {
      const i64 row = op_min(i64{first_row + i / 8}, args.rows - 1);
      start_copy(place(next_step, i / 8, i % 8),
                 args.operand<Element>(1) + row * lhs_stride + 64 * next_step + i % 8 * 8);
    }
    ++next_step;
  }

  __forceinline__ void begin_step(bool) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    fetch();
  }

  __forceinline__ void multiply_step(Sums& sums, const Fragments& a, bool) {
#pragma unroll
    for (int x = 0; x < tile_rows / 4; ++x) {
      const int rows = x % (tile_rows / 8), half = x / (tile_rows / 8);
      auto& own = reinterpret_cast<f32(&)[4]>(sums[4 * rows]);
      u32 b[4];
      load_matrices<false>(
          b, place(step, 8 * rows + threadIdx.x % 8, 4 * half + threadIdx.x % 32 / 8));
      multiply_add(own, a[2 * half], b[0], b[1]);
      multiply_add(own, a[2 * half + 1], b[2], b[3]);
    }
    ++step;
  }

  const Args& args;
  int first_row, step, next_step, end_step;
};

#endif

// Adds up the cluster's sums for a share of the tile, and finishes those.
struct Finisher {
  static constexpr int row_vectors = part_columns / epilogue_lanes,
                       vectors = tile_rows * row_vectors;
  static constexpr int trips = (vectors + splits * threads - 1) / (splits * threads);
  static constexpr int batch = trips < 8 ? trips : 8;

  __forceinline__ void finish() const {
#pragma unroll 1
    for (int trip = 0; trip < trips; trip += batch) finish_batch<0>(trip);
  }

  // No load can overtake a store, so a batch starts all its loads first.
  template <int Done>
  __forceinline__ void finish_batch(int first_trip) const {
    const int index = ((first_trip + Done) * splits + blockIdx.x % splits) * threads + threadIdx.x;
    const int row = min(index / row_vectors, tile_rows - 1),
              column = index % row_vectors * epilogue_lanes;
    const bool is_inside =
        index < vectors && first_row + row < args.rows && first_column + column < n;
    const auto end_epilogue = begin_epilogue(args, is_inside ? first_row + row : 0,
                                             is_inside ? first_column + column : 0, is_inside);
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
  int first_row, first_column;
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
#if IS_HOPPER
                     ,
                     const __grid_constant__ TensorMap lhs
#endif
) {
  const StepOrder order(args);
  const int row_tiles = (int(args.rows) + tile_rows - 1) / tile_rows, split = blockIdx.x % splits;
  const int first_row = blockIdx.x / splits % row_tiles * tile_rows;
  const int first_column = blockIdx.x / splits / row_tiles * part_columns;
  const int first_chunk = split * chunks / splits, end_chunk = (split + 1) * chunks / splits;
  const int first_step = first_chunk * chunk_steps, end_step = min(end_chunk * chunk_steps, steps);

#if IS_HOPPER
  if (threadIdx.x == threads) {
    prefetch(lhs);
    Activations::StepRing().initialise(warps);
  }
  __syncthreads();
  if (warpgroup() == warps / 4)
    return Activations::produce(order, lhs, first_row, first_step, end_step);
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
#endif

  const Weights weights(args, first_column);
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
  Activations activations(args, first_row, first_step, end_step);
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
  Finisher{args, first_row, first_column}.finish();
  // A block's shared memory must outlive the others' reads.
  if (splits > 1) meet();
}
