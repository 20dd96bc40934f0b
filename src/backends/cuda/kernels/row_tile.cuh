// Rows of an indexed matmul that chose one matrix, counted through all the batches. A place that is
// not used has -1, and a tile that is not used has that for its matrix too.
struct RowTile {
  i32 matrix, rows[tile_rows];
};

RowTile* row_tiles(const Args& args) { return static_cast<RowTile*>(args.workspace); }

__forceinline__ i64 lhs_row_offset(const Args& args, int row) {
  return lhs_offset(args, row / batch_rows(args), row % batch_rows(args));
}
