// The matmul on cooperative matrices. Follows matrices.glsl and matmul_tile.glsl.
//
// The subgroups form a grid, `grid_cols` wide, and each has the same columns of every part. The
// next slice of k is on its way from memory while the one in shared memory is multiplied.

const uint own_rows = tile_rows / (subgroups / grid_cols), own_cols = tile_cols / grid_cols;
const uint own_part_cols = own_cols / parts;
const uint down = own_rows / matrix_m, across = own_cols / matrix_n;
// The padding keeps neighbouring rows in different banks.
const uint stride = depth / 8 + 1, slice_size = (tile_rows + tile_cols) * stride;
const uint strip_stride = own_cols / 4 + 1, strip_size = matrix_m * strip_stride;
const uint words = quads / 2;

// A slice of the operands, and at the end a strip of results for each subgroup.
shared uvec4 memory[max(slice_size, subgroups * strip_size)];

Index lhs_rows[lhs_chunks], rhs_rows[rhs_chunks];
uvec4 lhs_next[lhs_chunks][words], rhs_next[rhs_chunks][words];
Sums sums[down][across];

void fetch(uint first) {
  const uint at = first + thread % chunks_across * 4 * quads;
  const bool present = k % depth == 0 || at < k;
  UNROLL for (uint i = 0; i < lhs_chunks; ++i) {
    lhs_packed(lhs_rows[i], at, present && is_slot(i, tile_rows), lhs_next[i]);
  }
  UNROLL for (uint i = 0; i < rhs_chunks; ++i) {
    rhs_packed(rhs_rows[i], at, present && is_slot(i, tile_cols), rhs_next[i]);
  }
}

void stage() {
  UNROLL for (uint w = 0; w < words; ++w) {
    const uint at = thread % chunks_across * words + w;
    UNROLL for (uint i = 0; i < lhs_chunks; ++i) {
      if (is_slot(i, tile_rows)) memory[at + slot_of(i) * stride] = lhs_next[i][w];
    }
    UNROLL for (uint i = 0; i < rhs_chunks; ++i) {
      if (is_slot(i, tile_cols)) memory[at + (tile_rows + slot_of(i)) * stride] = rhs_next[i][w];
    }
  }
}

void multiply() {
  const uint lhs_at = gl_SubgroupID / grid_cols * own_rows * stride;
  const uint rhs_at = (tile_rows + gl_SubgroupID % grid_cols * own_cols) * stride;
  HOT_LOOP for (uint at = 0; at < depth / 8; at += matrix_k / 8) {
    Right right[across];
    UNROLL for (uint j = 0; j < across; ++j) {
      coopMatLoad(right[j], memory, rhs_at + j * matrix_n * stride + at, stride, BY_COLUMNS);
    }
    UNROLL for (uint i = 0; i < down; ++i) {
      Left left;
      coopMatLoad(left, memory, lhs_at + i * matrix_m * stride + at, stride, BY_ROWS);
      UNROLL for (uint j = 0; j < across; ++j) sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
    }
  }
}

// A matrix hides which thread has which element, so the results pass through shared memory.
void finish_strip(uint strip) {
  const uint place = gl_SubgroupID * strip_size, row_quads = own_part_cols / 4;
  UNROLL for (uint j = 0; j < across; ++j) {
    coopMatStore(sums[0][j], memory, place + j * matrix_n / 4, strip_stride, BY_ROWS);
  }
  sync_subgroup();
  ROLLED for (uint i = gl_SubgroupInvocationID; i < matrix_m * row_quads; i += subgroup) {
    const uint row = i / row_quads, quad = i % row_quads;
    vec4 results[parts];
    UNROLL for (uint part = 0; part < parts; ++part) {
      results[part] = uintBitsToFloat(memory[place + row * strip_stride + part * row_quads + quad]);
    }
    finish(gl_SubgroupID / grid_cols * own_rows + strip * matrix_m + row,
           gl_SubgroupID % grid_cols * own_part_cols + quad * 4, results);
  }
  sync_subgroup();
}

void run() {
  find_tile();
  UNROLL for (uint i = 0; i < lhs_chunks; ++i) lhs_rows[i] = lhs_of_tile(slot_of(i));
  UNROLL for (uint i = 0; i < rhs_chunks; ++i) {
    const uint owner = slot_of(i) / own_cols, within = slot_of(i) % own_cols;
    rhs_rows[i] = rhs_of_tile(within / own_part_cols, owner * own_part_cols + within % own_part_cols);
  }
  UNROLL for (uint i = 0; i < down * across; ++i) sums[i / across][i % across] = Sums(0);

  fetch(0);
  ROLLED for (uint first = 0; first < k; first += depth) {
    barrier();
    stage();
    barrier();
    if (first + depth < k) fetch(first + depth);
    multiply();
  }
  barrier();
  // Moving the strips up keeps them in registers, with one copy of the epilogue.
  ROLLED for (uint strip = 0; strip < down; ++strip) {
    finish_strip(strip);
    UNROLL for (uint i = across; i < down * across; ++i) {
      sums[i / across - 1][i % across] = sums[i / across][i % across];
    }
  }
}
