// A 16-bit matmul with any epilogue, on the tensor cores that every card from sm_80 on has. Its
// operands may have any strides between runs of 8 values, so it reads a convolution's windows where
// they lie.
//
// A ring in shared memory holds 32 values of k for each row of a tile's two operands. A warp keeps
// its own rectangle of sums, and has the same columns of every part.
//
// tiled_matmul.cpp defines the constants, the epilogue, and the counts and offsets of the operands.

constexpr int threads = 32 * warps_down * warps_across, copied_rows = threads / 4;
constexpr int tile_rows = warps_down * warp_rows, tile_columns = warps_across * warp_columns;
constexpr int part_columns = warp_columns / parts, steps = (k + 31) / 32;
constexpr int column_tiles = (n * parts + tile_columns - 1) / tile_columns;
constexpr int slab_stride = warp_columns + 8;

using Sums = f32[warp_rows / 16][warp_columns / 8][4];

u8* shared_memory() {
  extern __shared__ __align__(16) u8 shared_bytes[];
  return shared_bytes;
}

// The rows of rhs follow those of lhs. The swizzle puts a piece of 8 rows in different banks.
u8* piece_at(int stage, int row, int piece) {
  return shared_memory() + (stage * (tile_rows + tile_columns) + row) * 64 +
         (piece ^ row / 2 % 4) * 16;
}

// What a block makes. Neighbours have the same rows, so that they find them in L2.
struct Tile {
  __forceinline__ explicit Tile(const Args& args) : rows(row_count(args)) {
    const int row_tiles = (rows + tile_rows - 1) / tile_rows, down = blockIdx.x / column_tiles;
    batch = down / row_tiles;
    first_row = down % row_tiles * tile_rows;
    first_column = blockIdx.x % column_tiles * (tile_columns / parts);
  }

  int rows, batch, first_row, first_column;
};

// A thread copies one piece of several rows. Rows past the last repeat it.
struct Copier {
  static constexpr int lhs_rows = tile_rows / copied_rows,
                       rhs_rows = (tile_columns + copied_rows - 1) / copied_rows;

  __forceinline__ Copier(const Args& args, const Tile& tile) : args(args) {
#pragma unroll
    for (int i = 0; i < lhs_rows; ++i)
      lhs[i] = lhs_offset(args, tile.batch, min(tile.first_row + row(i), tile.rows - 1));
#pragma unroll
    for (int i = 0; i < rhs_rows; ++i) {
      const int part = row(i) % warp_columns / part_columns;
      const int column =
          tile.first_column + row(i) / warp_columns * part_columns + row(i) % part_columns;
      rhs[i] = rhs_offset(args, tile.batch, part * n + min(column, n - 1));
    }
  }

  static int row(int i) { return i * copied_rows + threadIdx.x / 4; }

  // Every step commits a group, so that the waits can count them.
  __forceinline__ void start(int step) const {
    if (step < steps) {
      const int piece = threadIdx.x % 4, wanted = 32 * step + 8 * piece, stage = step % stages;
      const bool present = k % 32 == 0 || wanted < k;
      const int at = present ? wanted : 0;
      const Element *left = args.operand<Element>(0) + depth_offset(args, at),
                    *right = args.operand<Element>(1) + at;
#pragma unroll
      for (int i = 0; i < lhs_rows; ++i)
        start_copy(piece_at(stage, row(i), piece), left + lhs[i], present);
#pragma unroll
      for (int i = 0; i < rhs_rows; ++i) {
        if (tile_columns % copied_rows == 0 || row(i) < tile_columns)
          start_copy(piece_at(stage, tile_rows + row(i), piece), right + rhs[i], present);
      }
    }
    commit_copies();
  }

  const Args& args;
  Index lhs[lhs_rows], rhs[rhs_rows];
};

int warp_down() { return threadIdx.x / 32 / warps_across; }
int warp_across() { return threadIdx.x / 32 % warps_across; }

__forceinline__ void multiply_stage(Sums& sums, int stage) {
  const int lane = threadIdx.x % 32;
  u32 a[2][warp_rows / 16][4];
#pragma unroll
  for (int x = 0; x < warp_rows / 8; ++x) {
    const int half = x / (warp_rows / 16), i = x % (warp_rows / 16);
    load_matrices<false>(a[half][i], piece_at(stage, warp_down() * warp_rows + 16 * i + lane % 16,
                                              2 * half + lane / 16));
  }
#pragma unroll
  for (int j = 0; j < warp_columns / 8; ++j) {
    u32 b[4];
    load_matrices<false>(
        b, piece_at(stage, tile_rows + warp_across() * warp_columns + 8 * j + lane % 8, lane / 8));
#pragma unroll
    for (int x = 0; x < warp_rows / 8; ++x) {
      const int half = x / (warp_rows / 16), i = x % (warp_rows / 16);
      multiply_add(sums[i][j], a[half][i], b[2 * half], b[2 * half + 1]);
    }
  }
}

// 16 rows of a warp's sums. They pass through shared memory, so that a thread has neighbouring
// columns and a warp writes whole lines.
struct Slab {
  static constexpr int row_vectors = part_columns / epilogue_lanes, vectors = 16 * row_vectors;
  static constexpr int trips = (vectors + 31) / 32, together = trips < 4 ? trips : 4;

  static f32* at(int row, int column) {
    return reinterpret_cast<f32*>(shared_memory()) + (threadIdx.x / 32 * 16 + row) * slab_stride +
           column;
  }

  __forceinline__ static void hold(const f32 (&sums)[warp_columns / 8][4]) {
#pragma unroll
    for (int x = 0; x < warp_columns / 4; ++x) {
      const int j = x / 2, half = x % 2;
      vector_at<2>(at(threadIdx.x % 32 / 4 + 8 * half, 8 * j + threadIdx.x % 4 * 2)) = {
          sums[j][2 * half], sums[j][2 * half + 1]};
    }
  }

  // No load can overtake a store, so several trips start all their loads first.
  template <int Trips>
  __forceinline__ void finish(int index) const {
    const int row = min(index / row_vectors, 15), column = index % row_vectors * epilogue_lanes;
    const int r = first_row + row, c = tile.first_column + warp_across() * part_columns + column;
    const bool is_inside = index < vectors && r < tile.rows && c < n;
    const auto end_epilogue = begin_epilogue(
        args, is_inside ? Index{tile.batch} * tile.rows + r : 0, is_inside ? c : 0, is_inside);
    if constexpr (Trips > 1) finish<Trips - 1>(index + 32);
    f32 results[parts][epilogue_lanes];
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      const auto sums = vector_at<epilogue_lanes>(at(row, part * part_columns + column));
#pragma unroll
      for (int j = 0; j < epilogue_lanes; ++j) results[part][j] = sums.lane[j];
    }
    end_epilogue(results);
  }

  const Args& args;
  const Tile& tile;
  int first_row;
};

extern "C" __global__ __launch_bounds__(threads,
                                        2) void tiled_matmul(const __grid_constant__ Args args) {
  const StepOrder order(args);
  const Tile tile(args);
  const Copier copier(args, tile);
  order.wait_for_earlier_steps();
#pragma unroll
  for (int step = 0; step < stages - 1; ++step) copier.start(step);

  Sums sums = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    copier.start(step + stages - 1);
    multiply_stage(sums, step % stages);
  }
  __syncthreads();

  // Not unrolled, since an epilogue may be long.
#pragma unroll 1
  for (int i = 0; i < warp_rows / 16; ++i) {
    const Slab slab{args, tile, tile.first_row + warp_down() * warp_rows + 16 * i};
#pragma unroll
    for (int own = 0; own < warp_rows / 16; ++own) {
      if (own == i) Slab::hold(sums[own]);
    }
    __syncwarp();
#pragma unroll 1
    for (int trip = 0; trip < Slab::trips; trip += Slab::together)
      slab.finish<Slab::together>(32 * trip + threadIdx.x % 32);
    __syncwarp();
  }
}
