#include <algorithm>

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/attention_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

// ---- Many queries ----

void panel_softmax(const PanelSoftmax& step) {
  float* const scores_end = step.scores + step.keys * panel_cols;
  Vec peaks[panel_vectors];
  WARPLOOM_UNROLL
  for (int v = 0; v < panel_vectors; ++v) peaks[v] = load(floats, step.peaks + v * lanes);
  for (const float* row = step.scores; row != scores_end; row += panel_cols) {
    WARPLOOM_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      peaks[v] = hn::Max(peaks[v], load(floats, row + v * lanes));
    }
  }

  Vec keep[panel_vectors];
  Vec totals[panel_vectors];
  WARPLOOM_UNROLL
  for (int v = 0; v < panel_vectors; ++v) {
    keep[v] = math::decay(load(floats, step.peaks + v * lanes) - peaks[v]);
    totals[v] = hn::Zero(floats);
    store(floats, peaks[v], step.peaks + v * lanes);
  }
  for (float* row = step.scores; row != scores_end; row += panel_cols) {
    WARPLOOM_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      const Vec weight = math::decay(load(floats, row + v * lanes) - peaks[v]);
      totals[v] += weight;
      store(floats, weight, row + v * lanes);
    }
  }

  WARPLOOM_UNROLL
  for (int v = 0; v < panel_vectors; ++v) {
    float* total = step.totals + v * lanes;
    store(floats, hn::MulAdd(load(floats, total), keep[v], totals[v]), total);
  }
  float* const sums_end = step.sums + step.features * panel_cols;
  for (float* row = step.sums; row != sums_end; row += panel_cols) {
    WARPLOOM_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      store(floats, load(floats, row + v * lanes) * keep[v], row + v * lanes);
    }
  }
}

// ---- Few queries ----

float exponentiate(float* scores, std::int64_t count, float peak) {
  Vec total = hn::Zero(floats);
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Vec weight = math::decay(load(floats, scores + i) - splat(peak));
    total += weight;
    store(floats, weight, scores + i);
  }
  if (i < count) {
    const Vec weight = math::decay(load_first(scores + i, count - i) - splat(peak));
    total += hn::IfThenElseZero(hn::FirstN(floats, count - i), weight);
    store_first(weight, scores + i, count - i);
  }
  return sum_of_lanes(total);
}

/// Spreads the prefetches of a list's upcoming rows evenly over the use of its present ones.
template <typename T>
class Prefetcher {
 public:
  explicit Prefetcher(const RowList& list)
      : next_(list.upcoming),
        upcoming_(list.upcoming_count),
        count_(list.count),
        row_bytes_(list.features * sizeof(T)) {}

  HWY_INLINE void advance(std::int64_t rows_used) {
    for (credit_ += rows_used * upcoming_; credit_ >= count_; credit_ -= count_, ++next_) {
      for (std::int64_t byte = 0; byte < row_bytes_; byte += cache_line) prefetch(*next_ + byte);
    }
  }

 private:
  const std::byte* const* next_;
  std::int64_t upcoming_;
  std::int64_t count_;
  std::int64_t row_bytes_;
  std::int64_t credit_ = 0;
};

/// Adds the halves of a vector until four lanes are left.
template <typename D>
HWY_INLINE Quad fold_to_quad(D /*d*/, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return value;
  } else {
    const hn::Half<D> half;
    return fold_to_quad(half, hn::LowerHalf(half, value) + hn::UpperHalf(half, value));
  }
}

/// The sum of the lanes of each vector, for fewer shuffles than four separate sums take.
HWY_INLINE Quad sum_each(const Vec (&x)[4]) {
  const Vec even =
      hn::InterleaveLower(floats, x[0], x[2]) + hn::InterleaveUpper(floats, x[0], x[2]);
  const Vec odd = hn::InterleaveLower(floats, x[1], x[3]) + hn::InterleaveUpper(floats, x[1], x[3]);
  return fold_to_quad(
      floats, hn::InterleaveLower(floats, even, odd) + hn::InterleaveUpper(floats, even, odd));
}

template <typename T>
void score(const RowList& keys, const float* query, float* scores) {
  const std::int64_t count = keys.count;
  const std::int64_t features = keys.features;
  Prefetcher<T> prefetcher(keys);
  for (std::int64_t j = 0; j < count; j += 4) {
    prefetcher.advance(std::min<std::int64_t>(4, count - j));
    const T* rows[4];
    Vec sums[4];
    WARPLOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      rows[i] = reinterpret_cast<const T*>(keys.rows[std::min(j + i, count - 1)]);
      sums[i] = hn::Zero(floats);
    }
    std::int64_t f = 0;
    for (; f + lanes <= features; f += lanes) {
      const Vec x = load(floats, query + f);
      WARPLOOM_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] = hn::MulAdd(x, load(floats, rows[i] + f), sums[i]);
    }
    if (f < features) {
      const Vec x = load_first(query + f, features - f);
      WARPLOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        sums[i] = hn::MulAdd(x, load_first(rows[i] + f, features - f), sums[i]);
      }
    }
    store(quads, sum_each(sums), scores + j);
  }
}

/// Blends `Vectors` vectors of features, from feature `first` on.
template <typename T, int Vectors>
HWY_INLINE void blend_features(const RowList& values, const float* weights, float keep, float* sums,
                               std::int64_t first) {
  Prefetcher<T> prefetcher(values);
  Vec block[Vectors];
  WARPLOOM_UNROLL
  for (int v = 0; v < Vectors; ++v) block[v] = hn::Zero(floats);
  for (std::int64_t j = 0; j < values.count; ++j) {
    if (first == 0) prefetcher.advance(1);
    const T* row = reinterpret_cast<const T*>(values.rows[j]) + first;
    const Vec weight = splat(weights[j]);
    WARPLOOM_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      block[v] = hn::MulAdd(weight, load(floats, row + v * lanes), block[v]);
    }
  }
  WARPLOOM_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    float* place = sums + first + v * lanes;
    store(floats, hn::MulAdd(load(floats, place), splat(keep), block[v]), place);
  }
}

template <typename T>
void blend(const RowList& values, const float* weights, float keep, float* sums) {
  std::int64_t f = 0;
  for (; f + 8 * lanes <= values.features; f += 8 * lanes) {
    blend_features<T, 8>(values, weights, keep, sums, f);
  }
  for (; f + 4 * lanes <= values.features; f += 4 * lanes) {
    blend_features<T, 4>(values, weights, keep, sums, f);
  }
  for (; f + lanes <= values.features; f += lanes) {
    blend_features<T, 1>(values, weights, keep, sums, f);
  }
  const std::int64_t rest = values.features - f;
  if (rest == 0) return;
  Vec block = load_first(sums + f, rest) * splat(keep);
  for (std::int64_t j = 0; j < values.count; ++j) {
    const T* row = reinterpret_cast<const T*>(values.rows[j]) + f;
    block = hn::MulAdd(splat(weights[j]), load_first(row, rest), block);
  }
  store_first(block, sums + f, rest);
}

AttentionLoops loops() {
  return {.panel_softmax = panel_softmax,
          .exponentiate = exponentiate,
          .score = {score<float>, score<F16>, score<BF16>},
          .blend = {blend<float>, blend<F16>, blend<BF16>}};
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

AttentionLoops attention_loops(std::int64_t target) {
  return WARPLOOM_CALL_FOR_TARGET(target, loops);
}

}  // namespace warploom::cpu
#endif
