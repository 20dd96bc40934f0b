// A matmul of a few rows: one pass over the weights, so its speed is that of memory.
//
// A team of threads shares out k for `columns` columns of each part. A workgroup makes `rounds`
// blocks of columns, so that a prologue, which every workgroup repeats, serves more of them.
//
// The generator defines m, n, k, parts, team, columns, unroll, rounds, quads, the readers lhs and
// rhs, matrix_of() and epilogue(). With a prologue, prologue() fills `staged` and there is no
// reader of lhs.

const uint teams = threads / team, block = teams * columns, products = parts * columns;
const uint width = 4 * quads, span = unroll * team * width;
const uint pieces = max(team / subgroup, 1);
const uint groups_of_batch = (n + rounds * block - 1) / (rounds * block);

shared float partials[teams * pieces][m][products];

#if HAS_PROLOGUE
Index lhs_row(uint batch, uint row) { return row * (k / 4); }
void lhs_read(Index row, uint at, bool present, out vec4 values[quads]) {
  UNROLL for (uint q = 0; q < quads; ++q) values[q] = present ? staged[uint(row) + at / 4 + q] : vec4(0);
}
#endif

// 16-bit weights are unpacked only when used, so nothing waits for them during the prologue.
#ifdef unpack_rhs
struct Weights { uvec4 words[1]; };
void fetch(Index row, uint at, bool present, out Weights w) { rhs_packed(row, at, present, w.words); }
vec4 quad_of(Weights w, uint q) { return unpack_rhs(q == 0 ? w.words[0].xy : w.words[0].zw); }
#else
struct Weights { vec4 values[quads]; };
void fetch(Index row, uint at, bool present, out Weights w) { rhs_read(row, at, present, w.values); }
vec4 quad_of(Weights w, uint q) { return w.values[q]; }
#endif

void multiply(uint batch, uint first_column, bool is_first, out float sums[m][products]) {
  Index rows[products];
  UNROLL for (uint p = 0; p < products; ++p) {
    const uint column = min(first_column + thread / team * columns + p % columns, n - 1);
    rows[p] = rhs_row(matrix_of(batch), p / columns * n + column);
    UNROLL for (uint r = 0; r < m; ++r) sums[r][p] = 0;
  }
  ROLLED for (uint first = 0; first < k; first += span) {
    Weights weights[unroll][products];
    UNROLL for (uint u = 0; u < unroll; ++u) {
      const uint at = first + (u * team + thread % team) * width;
      UNROLL for (uint p = 0; p < products; ++p) fetch(rows[p], at, k % span == 0 || at < k, weights[u][p]);
    }
#if HAS_PROLOGUE
    if (is_first && first == 0) {
      prologue();
      barrier();
    }
#endif
    UNROLL for (uint u = 0; u < unroll; ++u) {
      const uint at = first + (u * team + thread % team) * width;
      UNROLL for (uint r = 0; r < m; ++r) {
        vec4 values[quads];
        lhs_read(lhs_row(batch, r), at, k % span == 0 || at < k, values);
        UNROLL for (uint p = 0; p < products; ++p) {
          UNROLL for (uint q = 0; q < quads; ++q) {
            sums[r][p] = add_dot(sums[r][p], values[q], quad_of(weights[u][p], q));
          }
        }
      }
    }
  }
}

void share(float sums[m][products]) {
  const uint together = min(team, subgroup);
  UNROLL for (uint i = 0; i < m * products; ++i) {
    float sum = sums[i / products][i % products];
    for (uint apart = 1; apart < together; apart *= 2) sum += subgroupShuffleXor(sum, apart);
    sums[i / products][i % products] = sum;
  }
  if (thread % together == 0) partials[thread / together] = sums;
}

void finish(uint batch, uint first_column) {
  ROLLED for (uint i = thread; i < m * block; i += threads) {
    const uint r = i / block, c = i % block;
    float results[parts];
    UNROLL for (uint part = 0; part < parts; ++part) {
      results[part] = 0;
      for (uint piece = 0; piece < pieces; ++piece) {
        results[part] += partials[c / columns * pieces + piece][r][part * columns + c % columns];
      }
    }
    if (first_column + c < n) epilogue(Index(batch) * m + r, first_column + c, results);
  }
}

void run() {
  const uint batch = group / groups_of_batch;
  ROLLED for (uint turn = 0; turn < rounds; ++turn) {
    const uint first_column = (group % groups_of_batch * rounds + turn) * block;
    float sums[m][products];
    multiply(batch, first_column, turn == 0, sums);
    if (turn > 0) barrier();
    share(sums);
    barrier();
    finish(batch, first_column);
  }
}
