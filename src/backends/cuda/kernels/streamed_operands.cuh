// How the weights and the activations of streamed_matmul.cuh reach the tensor cores.

constexpr int threads = 32 * warps, tile_columns = 16 * warps, part_columns = tile_columns / parts;
constexpr int steps = k / 64, chunks = (steps + chunk_steps - 1) / chunk_steps;
constexpr int step_bytes = tile_rows * 128, result_stride = tile_columns + 4;

using Sums = f32[tile_rows / 2];

u8* shared_memory() {
  extern __shared__ __align__(1024) u8 ring_bytes[];
  return ring_bytes;
}

#if IS_INDEXED

// What a block makes. Neighbours have the same rows, so that they find them in L2.
struct Tile {
  static constexpr int column_tiles = (n + part_columns - 1) / part_columns;

  explicit Tile(const Args& args) : sorted(row_tiles(args)[blockIdx.x / column_tiles]) {}

  int matrix() const { return sorted.matrix; }
  int first_column() const { return blockIdx.x % column_tiles * part_columns; }
  // Negative where there is none.
  int row(int i) const { return sorted.rows[i]; }

  const RowTile& sorted;
};

#else

// What a block makes. Neighbours have the same weights, so that they find them in L2.
struct Tile {
  explicit Tile(const Args& args) : rows(args.rows) {}

  int matrix() const { return 0; }
  int first_column() const { return blockIdx.x / splits / row_tiles() * part_columns; }
  int first_row() const { return blockIdx.x / splits % row_tiles() * tile_rows; }
  int row(int i) const { return first_row() + i < rows ? first_row() + i : -1; }
  int row_tiles() const { return (rows + tile_rows - 1) / tile_rows; }

  int rows;
};

i64 lhs_row_offset(const Args&, int row) { return row * lhs_stride; }

#endif

// One warp's ring of chunks. Copies start on multiples of 16 bytes, which may lie before a chunk.
struct Weights {
  static constexpr bool is_aligned = row_bytes % 16 == 0 && chunk_bytes % 16 == 0;

  // Columns that would pass the last are moved back, so that their loads need no checks.
  Weights(const Args& args, const Tile& tile)
      : wanted(tile.first_column() + threadIdx.x / 32 * 16 % part_columns),
        column(min(wanted, n - 16)),
        first_byte(
            ((i64{tile.matrix()} * parts + threadIdx.x / 32 * 16 / part_columns) * n + column) *
            row_bytes),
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

// A warpgroup that does nothing else keeps a ring filled. The others drift apart, so that one
// decodes while another multiplies.
struct Activations {
  using StepRing = Ring<stages, step_bytes>;

#if IS_INDEXED
  // The copy engine cannot gather, so each thread copies pieces of rows, swizzled as it would.
  __forceinline__ static void produce(const Args& args, const Tile& tile) {
    constexpr u32 absent = ~0U;
    const int first_row = threadIdx.x % 128 / 8, piece = threadIdx.x % 8;
    u32 starts[tile_rows / 16];
#pragma unroll
    for (int i = 0; i < tile_rows / 16; ++i) {
      const int row = tile.row(first_row + 16 * i);
      starts[i] = row < 0 ? absent : lhs_row_offset(args, row) / 8 + piece;
    }
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(producer_registers));
    StepRing ring;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
      ring.emptied().wait(ring.parity ^ 1);
      u8* to = shared_memory() + ring.stage * step_bytes + first_row * 128 +
               (piece ^ first_row % 8) * 16;
      const auto* from = args.operand<Vector<Element, 8>>(1) + 8 * step;
#pragma unroll
      for (int i = 0; i < tile_rows / 16; ++i) {
        if (starts[i] != absent) start_copy(to + i * 16 * 128, from + starts[i]);
      }
      ring.filled().arrive_after_copies();
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }
#else
  __forceinline__ static void produce(const StepOrder& order, const TensorMap& map, int first_row,
                                      int first_step, int end_step) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(producer_registers));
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
#endif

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
  __forceinline__ Activations(const Args& args, const Tile& tile, int first_step, int end_step)
      : args(args), tile(tile), step(first_step), next_step(first_step), end_step(end_step) {
    for (int i = 0; i < stages - 1; ++i) fetch(), commit_copies();
  }

  static u8* place(int step, int row, int piece) {
    return shared_memory() + step % stages * step_bytes + row * 128 + (piece ^ row % 8) * 16;
  }

  __forceinline__ void fetch() {
#pragma unroll
    for (int i = threadIdx.x; i < tile_rows * 8 && next_step < end_step; i += threads) {
      const i64 row = lhs_row_offset(args, max(tile.row(i / 8), 0));
      start_copy(place(next_step, i / 8, i % 8),
                 args.operand<Element>(1) + row + 64 * next_step + i % 8 * 8);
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
  const Tile& tile;
  int step, next_step, end_step;
};

#endif
