// A counting sort of an indexed matmul's rows into tiles, by one block. Their order differs from
// run to run, but no row's result depends on its place.
//
// Size 0 is the number of tiles, and size 1 that of the matrices.

extern "C" __global__ __launch_bounds__(1024) void row_sort(const __grid_constant__ Args args) {
  const StepOrder order(args);
  RowTile* tiles = row_tiles(args);
  const int rows = args.rows, tile_count = args.sizes[0], matrices = args.sizes[1];
  __shared__ int tiles_taken, few_counts[shared_counts + 1];
  int* counts = shared_counts > 0 ? few_counts : &tiles[tile_count].matrix;
  const auto count_row = [&](int row) {
    return atomicAdd(counts + matrix_of(args, row / batch_rows(args)), 1);
  };
  order.wait_for_earlier_steps();

  tiles_taken = 0;
  for (int i = threadIdx.x; i < matrices; i += blockDim.x) counts[i] = 0;
  for (int i = threadIdx.x; i < tile_count * (tile_rows + 1); i += blockDim.x)
    static_cast<i32*>(args.workspace)[i] = -1;
  __syncthreads();
#pragma unroll 4
  for (int row = threadIdx.x; row < rows; row += blockDim.x) count_row(row);
  __syncthreads();

  // Each count gives way to the place of its matrix's next row.
  for (int i = threadIdx.x; i < matrices; i += blockDim.x) {
    const int needed = (counts[i] + tile_rows - 1) / tile_rows;
    const int first = atomicAdd(&tiles_taken, needed);
    for (int tile = first; tile < first + needed; ++tile) tiles[tile].matrix = i;
    counts[i] = first * tile_rows;
  }
  __syncthreads();
#pragma unroll 4
  for (int row = threadIdx.x; row < rows; row += blockDim.x) {
    const int place = count_row(row);
    tiles[place / tile_rows].rows[place % tile_rows] = row;
  }
}
