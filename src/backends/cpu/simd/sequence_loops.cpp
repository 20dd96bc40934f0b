#include "backends/cpu/simd/sequence_loops.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sequence_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

/// Whole vectors take the plain way, and a count below 1 touches nothing.
HWY_INLINE Vec load_some(const float* from, std::int64_t count) {
  if (count >= lanes) return load(floats, from);
  return count > 0 ? load_first(from, count) : splat(0);
}

HWY_INLINE void store_some(Vec value, float* to, std::int64_t count) {
  if (count >= lanes) return store(floats, value, to);
  if (count > 0) store_first(value, to, count);
}

// ---- Matrix scans ----

/// Three sets of this many vectors stay in registers, and 128 rows of them in the L1 cache.
constexpr int scan_vectors = lanes == 16 ? 2 : 4;
constexpr std::int64_t scan_cols = scan_vectors * lanes;

/// Copies the columns into dense scratch, and gives their products with the first key.
HWY_INLINE void enter_scan(const ColumnScan& scan, Vec (&recalled)[scan_vectors]) {
  for (Vec& each : recalled) each = splat(0);
  for (std::int64_t i = 0; i < scan.d; ++i) {
    WARPLOOM_UNROLL
    for (int v = 0; v < scan_vectors; ++v) {
      const Vec s = scan.start == nullptr
                        ? splat(0)
                        : load_some(scan.start + i * scan.e + v * lanes, scan.cols - v * lanes);
      store(floats, s, scan.scratch + i * scan_cols + v * lanes);
      recalled[v] = hn::MulAdd(s, splat(scan.keys[i]), recalled[v]);
    }
  }
}

/// With one token the matrix comes from memory, so it is taken row by row, as it lies there.
template <bool IsDeltaRule>
void scan_one_token(const ColumnScan scan) {
  const std::int64_t cols = scan.cols;
  float *change = scan.scratch, *output = change + (cols + lanes - 1) / lanes * lanes;
  const Vec decay = math::decay(splat(*scan.log_decay));
  const auto decayed = [&](std::int64_t i, std::int64_t j) HWY_ATTR {
    return scan.start == nullptr ? splat(0)
                                 : load_some(scan.start + i * scan.e + j, cols - j) * decay;
  };
  for (std::int64_t j = 0; j < cols; j += lanes) {
    store(floats, load_some(scan.values + j, cols - j), change + j);
    store(floats, splat(0), output + j);
  }
  for (std::int64_t i = 0; IsDeltaRule && i < scan.d; ++i) {
    const Vec key = splat(scan.keys[i]);
    for (std::int64_t j = 0; j < cols; j += lanes) {
      store(floats, hn::NegMulAdd(decayed(i, j), key, load(floats, change + j)), change + j);
    }
  }
  for (std::int64_t i = 0; i < scan.d; ++i) {
    const Vec key = splat(scan.keys[i] * *scan.rate), query = splat(scan.queries[i]);
    for (std::int64_t j = 0; j < cols; j += lanes) {
      const Vec s = hn::MulAdd(key, load(floats, change + j), decayed(i, j));
      store_some(s, scan.end + i * scan.e + j, cols - j);
      store(floats, hn::MulAdd(s, query, load(floats, output + j)), output + j);
    }
  }
  std::copy_n(output, cols, scan.output);
}

/// One pass over the matrix for each token: it also finds what the next token's key recalls.
template <bool IsDeltaRule>
HWY_FLATTEN void scan_columns(const ColumnScan& scan) {
  if (scan.tokens == 1) return scan_one_token<IsDeltaRule>(scan);
  Vec recalled[scan_vectors], change[scan_vectors], output[scan_vectors];
  enter_scan(scan, recalled);
  for (std::int64_t t = 0; t < scan.tokens; ++t) {
    const float *q = scan.queries + t * scan.key_stride, *k = scan.keys + t * scan.key_stride;
    const float* next_k = t + 1 < scan.tokens ? k + scan.key_stride : k;
    const Vec decay = math::decay(splat(scan.log_decay[t * scan.heads]));
    const std::int64_t at = t * scan.heads * scan.e;
    WARPLOOM_UNROLL
    for (int v = 0; v < scan_vectors; ++v) {
      Vec value = load_some(scan.values + at + v * lanes, scan.cols - v * lanes);
      if constexpr (IsDeltaRule) value = hn::NegMulAdd(decay, recalled[v], value);
      change[v] = value * splat(scan.rate[t * scan.heads]);
      recalled[v] = output[v] = splat(0);
    }
    float* row = scan.scratch;
    for (std::int64_t i = 0, d = scan.d; i < d; ++i, row += scan_cols) {
      const Vec key = splat(k[i]), query = splat(q[i]), next_key = splat(next_k[i]);
      WARPLOOM_UNROLL
      for (int v = 0; v < scan_vectors; ++v) {
        const Vec s = hn::MulAdd(load(floats, row + v * lanes), decay, key * change[v]);
        store(floats, s, row + v * lanes);
        output[v] = hn::MulAdd(s, query, output[v]);
        if constexpr (IsDeltaRule) recalled[v] = hn::MulAdd(s, next_key, recalled[v]);
      }
    }
    WARPLOOM_UNROLL
    for (int v = 0; v < scan_vectors; ++v) {
      store_some(output[v], scan.output + at + v * lanes, scan.cols - v * lanes);
    }
  }
  for (std::int64_t i = 0; i < scan.d; ++i) {
    WARPLOOM_UNROLL
    for (int v = 0; v < scan_vectors; ++v) {
      store_some(load(floats, scan.scratch + i * scan_cols + v * lanes),
                 scan.end + i * scan.e + v * lanes, scan.cols - v * lanes);
    }
  }
}

// ---- Products with the hidden weight ----

/// `Rows` rows from `row` on, by four columns from `col` on; those past the end repeat the last.
template <int Rows>
HWY_INLINE void dot_tile(const RowDots& dots, std::int64_t row, std::int64_t col) {
  const std::int64_t depth = dots.depth, cols = std::min<std::int64_t>(4, dots.cols - col);
  const float* x = dots.x + row * depth;
  const float* weights[4];
  Vec sums[Rows][4];
  WARPLOOM_UNROLL
  for (int j = 0; j < 4; ++j) {
    weights[j] = dots.weight + (col + std::min<std::int64_t>(j, cols - 1)) * depth;
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r][j] = splat(0);
  }
  const auto add = [&](std::int64_t i, std::int64_t count) HWY_ATTR {
    Vec xs[Rows];
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) xs[r] = load_some(x + r * depth + i, count);
    WARPLOOM_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Vec w = load_some(weights[j] + i, count);
      WARPLOOM_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][j] = hn::MulAdd(w, xs[r], sums[r][j]);
    }
  };
  std::int64_t i = 0;
  for (; i + lanes <= depth; i += lanes) add(i, lanes);
  if (i < depth) add(i, depth - i);
  WARPLOOM_UNROLL
  for (int r = 0; r < Rows; ++r) {
    float four[4];
    hn::StoreU(reduce_each<Sum>(floats, sums[r]), quads, four);
    float* out = dots.out + (row + r) * dots.out_stride + col;
    if (cols == 4) {
      std::memcpy(out, four, sizeof(four));
    } else {
      std::copy_n(four, cols, out);
    }
  }
}

HWY_FLATTEN void row_dots(const RowDots& dots) {
  constexpr int most = panel_vectors == 4 ? 4 : 2;
  for (std::int64_t col = 0; col < dots.cols; col += 4) {
    std::int64_t row = 0;
    for (; row + most <= dots.rows; row += most) dot_tile<most>(dots, row, col);
    for (; row < dots.rows; ++row) dot_tile<1>(dots, row, col);
  }
}

// ---- Cells ----

/// One vector of a cell's units.
struct Units {
  Vec at(const float* values, std::int64_t part = 0) const {
    return values == nullptr ? splat(0) : load_some(values + part * cell.hidden + first, count);
  }
  Vec sum(int gate) const { return at(cell.projected, gate) + at(cell.recalled, gate); }

  Vec activate(int which, Vec x) const {
    if (which < 2) x = math::min(math::max(x, splat(-cell.clip)), splat(cell.clip));
    if (cell.activations[which] == RnnActivation::sigmoid) return math::sigmoid(x);
    return cell.activations[which] == RnnActivation::tanh ? math::tanh(x) : math::max(x, splat(0));
  }

  const CellUpdate& cell;
  std::int64_t first, count;
};

Vec rnn_units(const Units& u) { return u.activate(0, u.sum(0)); }

Vec reset_units(const Units& u) { return u.activate(0, u.sum(0)) * u.at(u.cell.old); }

Vec gru_units(const Units& u) {
  Vec recalled = u.at(u.cell.recalled, 2);
  if (u.cell.linear_before_reset) {
    recalled = u.activate(0, u.sum(0)) * (recalled + u.at(u.cell.extra));
  }
  const Vec candidate = u.activate(1, u.at(u.cell.projected, 2) + recalled);
  return hn::MulAdd(u.activate(0, u.sum(1)), u.at(u.cell.old) - candidate, candidate);
}

Vec lstm_units(const Units& u) {
  Vec c = u.at(u.cell.cell);
  const auto gate = [&](int index, int peephole) HWY_ATTR {
    return u.activate(0, hn::MulAdd(u.at(u.cell.extra, peephole), c, u.sum(index)));
  };
  const Vec in = gate(0, 0), keep = u.cell.coupled_gates ? splat(1) - in : gate(1, 1);
  c = hn::MulAdd(keep, c, in * u.activate(1, u.sum(2)));
  store_some(c, u.cell.cell + u.first, u.count);
  return gate(3, 2) * u.activate(2, c);
}

template <Vec (*Compute)(const Units&)>
void update_cell(const CellUpdate& cell) {
  for (std::int64_t first = 0; first < cell.count; first += lanes) {
    store_some(Compute({cell, first, cell.count - first}), cell.out + first, cell.count - first);
  }
}

SequenceLoops loops() {
  return {.scan_cols = scan_cols,
          .mamba2_scan = scan_columns<false>,
          .delta_rule = scan_columns<true>,
          .dots = row_dots,
          .rnn = update_cell<rnn_units>,
          .lstm = update_cell<lstm_units>,
          .gru = update_cell<gru_units>,
          .reset = update_cell<reset_units>};
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

SequenceLoops sequence_loops(std::int64_t target) {
  return WARPLOOM_CALL_FOR_TARGET(target, loops);
}

}  // namespace warploom::cpu
#endif
