// A matmul with any epilogue, on Hopper's warpgroup tensor cores. Each block stays on its
// multiprocessor and works through many tiles.
//
// One thread keeps a ring of stages in shared memory filled, 128 bytes of k at a time. Two
// warpgroups multiply. Either they share each tile, or they take turns: then one's epilogue is
// hidden behind the other's products. Two blocks may form a pair, whose tiles are neighbours and
// which fetch half of their common operand each.
//
// Rows are places within lines within planes, so the windows of a convolution are read where they
// lie. hopper_matmul.cpp defines the constants, the counts of rows, multiply() and the epilogue.

constexpr int row_bytes = 128;
constexpr int tile_rows = box_places * box_lines, part_columns = tile_columns / parts;
constexpr int lhs_bytes = tile_rows * row_bytes, stage_bytes = lhs_bytes + tile_columns * row_bytes;
constexpr int slabs = tile_rows / (takes_turns ? 64 : 128);  // Of 64 rows, for each warpgroup.
constexpr int cluster = shares_lhs || shares_rhs ? 2 : 1;
constexpr int steps = k_runs * steps_per_run;

// A tile that would pass the last column is moved back, so that its loads need no checks. It then
// stores only from `own_column` on.
struct Tile {
  int place, line, plane, column, own_column;
};

// The tiles that run at one time form a compact patch, so that L2 holds their operands.
__forceinline__ Tile tile_at(const Args& args, int index, int rank) {
  const int across = (places(args) + box_places - 1) / box_places;
  const int down = (lines(args) + box_lines - 1) / box_lines;
  const int first = index / (band * column_units) * band,
            height = min(band, row_units(args) - first);
  const int within = index % (band * column_units);
  int row = first + within % height, column = within / height;
  if (shares_rhs) row = 2 * row + rank;
  if (shares_lhs) column = 2 * column + rank;
  return {row % across * box_places, row / across % down * box_lines, row / (across * down),
          max(min(column * part_columns, n - part_columns), 0), column * part_columns};
}

using TileRing = Ring<stages, stage_bytes>;

void fetch_step(const TensorMap& lhs, const TensorMap& rhs, const Tile& tile, int rank, int step,
                const TileRing& ring) {
  const int run = step / steps_per_run, along = step % steps_per_run * step_length;
  const int half = shares_lhs ? rank : 0;
  start_box_copy<shares_lhs>(
      ring.data() + half * lhs_bytes / 2, lhs,
      {along, run, tile.place + half * box_places / 2, tile.line, tile.plane}, ring.filled());
  constexpr int pieces = shares_rhs ? 2 : parts, piece_columns = tile_columns / pieces;
#pragma unroll
  for (int i = 0; i < (shares_rhs ? 1 : pieces); ++i) {
    const int piece = shares_rhs ? rank : i;
    const int row =
        tile.plane * rhs_rows_per_plane + tile.column + piece * (parts == 1 ? piece_columns : n);
    start_box_copy<shares_rhs>(ring.data() + lhs_bytes + piece * piece_columns * row_bytes, rhs,
                               {run * run_length + along, 0, 0, 0, row / rhs_group}, ring.filled());
  }
}

void produce(const Args& args, const TensorMap& lhs, const TensorMap& rhs, TileRing ring) {
  const int rank = cluster > 1 ? rank_in_cluster() : 0;
  for (int index = blockIdx.x / cluster; index < row_units(args) * column_units;
       index += gridDim.x / cluster) {
    const Tile tile = tile_at(args, index, rank);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
      ring.emptied().wait(ring.parity ^ 1);
      ring.filled().arrive_expecting(stage_bytes);
      fetch_step(lhs, rhs, tile, rank, step, ring);
    }
  }
  // The block must outlive its partner's last arrivals at its barriers.
#pragma unroll 1
  for (int i = 0; cluster > 1 && i < stages; ++i, ring.advance()) {
    ring.emptied().wait(ring.parity ^ 1);
  }
}

void release(Barrier emptied) {
  const u32 lane = threadIdx.x % 32;
  if (cluster == 1 && lane == 0) emptied.arrive();
  if (cluster > 1 && lane < cluster) emptied.arrive_in(lane);
}

using Sums = f32[slabs][tile_columns / 2];

// Calls `all_started` as soon as the tensor cores have been given the last product.
__forceinline__ void multiply_tile(Sums& sums, int first_row, TileRing& ring, auto all_started) {
  Barrier previous{};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    ring.filled().wait(ring.parity);
    const u64 lhs = matrix_at(ring.data() + first_row * row_bytes),
              rhs = matrix_at(ring.data() + lhs_bytes);
    begin_products();
#pragma unroll
    for (int at = 0; at < row_bytes; at += 32) {
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        multiply(sums[slab], lhs + (slab * 64 * row_bytes + at) / 16, rhs + at / 16);
      }
    }
    end_products();
    wait_for_products<1>();
    if (step > 0) release(previous);
    previous = ring.emptied();
  }
  all_started();
  wait_for_products<0>();
  release(previous);
#pragma unroll
  for (int slab = 0; slab < slabs; ++slab) pin(sums[slab]);
}

// The index of a tile's row in the result, or -1 past an edge.
__forceinline__ Index result_row(const Args& args, const Tile& tile, int row) {
  const int place = tile.place + row % box_places, line = tile.line + row / box_places;
  if (place >= places(args) || line >= lines(args) || tile.plane >= planes(args)) return -1;
  return (Index(tile.plane) * lines(args) + line) * places(args) + place;
}

// Brings what the epilogue will load, such as a residual, into L2 while the products run.
__forceinline__ void prefetch_tile(const Args& args, const Tile& tile, int first_row) {
  const Index row = result_row(args, tile, first_row + threadIdx.x % (64 * slabs));
  for (int column = tile.own_column; column < min(tile.column + part_columns, n); column += 32) {
    if (row >= 0) prefetch_epilogue(args, row, column);
  }
}

// wgmma gives a thread pairs of columns, 8 apart. The rows of rhs were copied in an order that
// makes these `span` consecutive columns of the result, so they are stored without any shuffling.
// A slot is one call of the epilogue for each of the thread's rows.
struct Finisher {
  static constexpr int span = epilogue_lanes < 2 ? 2 : epilogue_lanes;
  static constexpr int own_rows = 2 * slabs, slots = part_columns / 4 / epilogue_lanes;

  Finisher(const Args& args, const Sums& sums, const Tile& tile, int first_row)
      : args(args),
        sums(sums),
        first_column(tile.column + threadIdx.x % 4 * span),
        own_column(tile.own_column) {
    const int row = first_row + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
    for (int i = 0; i < own_rows; ++i)
      rows[i] = result_row(args, tile, row + i / 2 * 64 + i % 2 * 8);
  }

  // No load can overtake a store, so a batch starts all its loads first. Batches grow as the
  // registers of finished sums come free.
  template <int First = 0>
  __forceinline__ void finish() const {
    constexpr int spare = 208 - (slots - First) * own_rows * parts * epilogue_lanes;
    constexpr int fitting = spare / (epilogue_lanes * (own_rows * row_loads + column_loads) + 4);
    constexpr int end = First + (fitting > 1 ? fitting : 1);
    finish_batch<First * own_rows, (end < slots ? end : slots) * own_rows>();
    if constexpr (end < slots) finish<end>();
  }

  template <int Call, int End>
  __forceinline__ void finish_batch() const {
    constexpr int value = Call / own_rows * epilogue_lanes, i = Call % own_rows;
    constexpr int shift = value / span * 4 * span + value % span;
    const int column = first_column + shift;
    const bool is_inside = n >= part_columns || column < n;
    const bool is_own =
        column_units * (shares_lhs ? 2 : 1) * part_columns == n || column >= own_column;
    const auto end_epilogue = begin_epilogue(args, max(rows[i], Index(0)), is_inside ? column : 0,
                                             is_inside && is_own && rows[i] >= 0, shift);
    if constexpr (Call + 1 < End) finish_batch<Call + 1, End>();
    f32 results[parts][epilogue_lanes];
#pragma unroll
    for (int x = 0; x < parts * epilogue_lanes; ++x) {
      const int part = x / epilogue_lanes, lane = x % epilogue_lanes;
      const int at = part * part_columns / 4 + value + lane;
      results[part][lane] = sums[i / 2][at / 2 * 4 + i % 2 * 2 + at % 2];
    }
    end_epilogue(results);
  }

  const Args& args;
  const Sums& sums;
  int first_column, own_column;
  Index rows[own_rows];
};

__forceinline__ void consume(const Args& args, int team, TileRing ring) {
  const int tiles = row_units(args) * column_units, turns = takes_turns ? 2 : 1;
  const int rank = cluster > 1 ? rank_in_cluster() : 0, stride = gridDim.x / cluster;
  const int first_row = takes_turns ? 0 : team * slabs * 64;
  int index = blockIdx.x / cluster;
  if (takes_turns && team == 1) {
    index += stride;
    ring.skip(steps);
  }
  for (; index < tiles; index += turns * stride) {
    const Tile tile = tile_at(args, index, rank);
    prefetch_tile(args, tile, first_row);
    Sums sums = {};
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) pin(sums[slab]);
    if (takes_turns && index >= stride)
      asm volatile("bar.sync %0, 256;" ::"r"(1 + team) : "memory");
    multiply_tile(sums, first_row, ring, [&] {
      if (!takes_turns || index + stride >= tiles) return;
      asm volatile("bar.arrive %0, 256;" ::"r"(2 - team) : "memory");
    });
    if (takes_turns) ring.skip(steps);
    Finisher(args, sums, tile, first_row).finish();
  }
}

extern "C" __global__ __launch_bounds__(384, 1) CLUSTER
    void hopper_matmul(const __grid_constant__ Args args, const __grid_constant__ TensorMap lhs,
                       const __grid_constant__ TensorMap rhs) {
  const StepOrder order(args);
  if (threadIdx.x == 0) {
    prefetch(lhs);
    prefetch(rhs);
    TileRing().initialise((takes_turns ? 4 : 8) * cluster);
  }
  __syncthreads();
  if (cluster > 1) meet_cluster();
  order.wait_for_earlier_steps();

  if (const int group = warpgroup(); group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 0) produce(args, lhs, rhs, {});
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    consume(args, group - 1, {});
  }
}
