// The portable matmul, in f32 arithmetic. Follows matmul_tile.glsl.
//
// A thread makes `rows_each` rows by four columns of each part. The next slice of k is on its way
// from memory while the one in shared memory is multiplied.

const uint across = part_cols / 4, rows_each = tile_rows / (threads / across);
// The padding keeps neighbouring rows in different banks.
const uint stride = depth / 4 + 1;

shared vec4 lhs_slice[tile_rows * stride], rhs_slice[tile_cols * stride];

Index lhs_rows[lhs_chunks], rhs_rows[rhs_chunks];
vec4 lhs_next[lhs_chunks][quads], rhs_next[rhs_chunks][quads];

void fetch(uint first) {
  const uint at = first + thread % chunks_across * 4 * quads;
  UNROLL for (uint i = 0; i < lhs_chunks; ++i) {
    lhs_read(lhs_rows[i], at, at < k && is_slot(i, tile_rows), lhs_next[i]);
  }
  UNROLL for (uint i = 0; i < rhs_chunks; ++i) {
    rhs_read(rhs_rows[i], at, at < k && is_slot(i, tile_cols), rhs_next[i]);
  }
}

void stage() {
  UNROLL for (uint q = 0; q < quads; ++q) {
    const uint at = thread % chunks_across * quads + q;
    UNROLL for (uint i = 0; i < lhs_chunks; ++i) {
      if (is_slot(i, tile_rows)) lhs_slice[slot_of(i) * stride + at] = lhs_next[i][q];
    }
    UNROLL for (uint i = 0; i < rhs_chunks; ++i) {
      if (is_slot(i, tile_cols)) rhs_slice[slot_of(i) * stride + at] = rhs_next[i][q];
    }
  }
}

void multiply(inout vec4 sums[rows_each][parts]) {
  HOT_LOOP for (uint q = 0; q < depth / 4; ++q) {
    mat4 columns[parts];
    UNROLL for (uint j = 0; j < 4 * parts; ++j) {
      columns[j / 4][j % 4] = rhs_slice[(j * across + thread % across) * stride + q];
    }
    UNROLL for (uint i = 0; i < rows_each; ++i) {
      const vec4 row = lhs_slice[(thread / across * rows_each + i) * stride + q];
      UNROLL for (uint part = 0; part < parts; ++part) {
        sums[i][part] = add_product(sums[i][part], transpose(columns[part]), row);
      }
    }
  }
}

void run() {
  find_tile();
  UNROLL for (uint i = 0; i < lhs_chunks; ++i) lhs_rows[i] = lhs_of_tile(slot_of(i));
  // Columns are dealt out, so that neighbouring threads read neighbouring slots.
  UNROLL for (uint i = 0; i < rhs_chunks; ++i) {
    const uint slot = slot_of(i) % part_cols;
    rhs_rows[i] = rhs_of_tile(slot_of(i) / part_cols % parts, slot % across * 4 + slot / across);
  }
  vec4 sums[rows_each][parts];
  UNROLL for (uint i = 0; i < rows_each * parts; ++i) sums[i / parts][i % parts] = vec4(0);

  ROLLED for (uint first = 0; first < k + depth; first += depth) {
    fetch(first);
    if (first > 0) multiply(sums);
    barrier();
    stage();
    barrier();
  }
  // Moving the rows up keeps them in registers, with one copy of the epilogue.
  ROLLED for (uint row = 0; row < rows_each; ++row) {
    finish(thread / across * rows_each + row, thread % across * 4, sums[0]);
    UNROLL for (uint i = 1; i < rows_each; ++i) sums[i - 1] = sums[i];
  }
}
