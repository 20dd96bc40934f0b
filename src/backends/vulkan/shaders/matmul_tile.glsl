// What the two tiled matmuls share: which tile a workgroup has, and how its operands are fetched.
//
// The generator defines n, k, parts, tile_rows, tile_cols (of all parts together), depth, quads,
// LANES, the readers lhs and rhs, matrix_of() and epilogue(). m is args.rows.

const uint part_cols = tile_cols / parts;
uint tiles_across = (n + part_cols - 1) / part_cols;

// A thread fetches chunks of 4 * quads values, all at one place along k, from rows that lie
// `rows_at_once` apart.
const uint chunks_across = depth / (4 * quads), rows_at_once = threads / chunks_across;
const uint lhs_chunks = (tile_rows + rows_at_once - 1) / rows_at_once;
const uint rhs_chunks = (tile_cols + rows_at_once - 1) / rows_at_once;

// Workgroups that run together stay within a band of so many tiles, and share it in the cache.
const uint band = 8;

uint batch, first_column;
Index first_row;

void find_tile() {
  const uint tiles_down = uint((Index(args.rows) + tile_rows - 1) / tile_rows);
  const uint index = group % (tiles_down * tiles_across);
  const uint top = index / (band * tiles_across) * band, within = index % (band * tiles_across);
  const uint height = min(band, tiles_down - top);
  batch = group / (tiles_down * tiles_across);
  first_row = Index(top + within % height) * tile_rows;
  first_column = within / height * part_cols;
}

// Which of the tile's rows of an operand this thread's chunk `i` belongs to.
uint slot_of(uint i) { return i * rows_at_once + thread / chunks_across; }
bool is_slot(uint i, const uint count) { return count % rows_at_once == 0 || slot_of(i) < count; }

// Rows past the last repeat it, and their results are dropped.
Index lhs_of_tile(uint row) { return lhs_row(batch, min(first_row + row, Index(args.rows) - 1)); }
Index rhs_of_tile(uint part, uint column) {
  return rhs_row(matrix_of(batch), part * n + min(first_column + column, n - 1));
}

// Takes the results for four columns of the tile.
void finish(uint row, uint column, vec4 sums[parts]) {
  const Index r = Index(batch) * Index(args.rows) + first_row + row;
  const uint c = first_column + column;
  if (first_row + row < Index(args.rows) && c < n) {
#if LANES == 4
    epilogue(r, c, sums);
#else
    ROLLED for (uint j = 0; j < min(4, n - c); ++j) {
      float results[parts];
      UNROLL for (uint part = 0; part < parts; ++part) {
        results[part] = sums[part].x;
        sums[part] = sums[part].yzwx;
      }
      epilogue(r, c + j, results);
    }
#endif
  }
}
