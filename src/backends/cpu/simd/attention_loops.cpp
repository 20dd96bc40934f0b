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

/// Moves the peaks, and rescales what was summed under the old ones. A peak only has to keep exp
/// in range, so small rises are ignored; after the first block of keys, nearly all are small.
HWY_INLINE void follow_peaks(const PanelSoftmax& step, const Vec (&peaks)[panel_vectors]) {
  constexpr float ignored_rise = 4;
  WARPLOOM_UNROLL
  for (int v = 0; v < panel_vectors; ++v) {
    const std::int64_t col = v * lanes;
    const Vec old = load(floats, step.peaks + col);
    const auto moves = peaks[v] - old > splat(ignored_rise);
    if (hn::AllFalse(floats, moves)) continue;
    const Vec keep = hn::IfThenElse(moves, math::decay(old - peaks[v]), splat(1));
    store(floats, hn::IfThenElse(moves, peaks[v], old), step.peaks + col);
    store(floats, load(floats, step.totals + col) * keep, step.totals + col);
    for (std::int64_t f = 0; f < step.features; ++f) {
      float* sums = step.sums + f * panel_cols + col;
      store(floats, load(floats, sums) * keep, sums);
    }
  }
}

void panel_softmax(const PanelSoftmax& step) {
  float* const scores_end = step.scores + step.keys * panel_cols;
  Vec peaks[panel_vectors];
  WARPLOOM_UNROLL
  for (int v = 0; v < panel_vectors; ++v) peaks[v] = load(floats, step.peaks + v * lanes);
  const float* key_bias = step.key_bias;
  for (float* row = step.scores; row != scores_end; row += panel_cols) {
    WARPLOOM_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      Vec score = load(floats, row + v * lanes);
      if (key_bias != nullptr) {
        score += splat(*key_bias);
        store(floats, score, row + v * lanes);
      }
      peaks[v] = hn::Max(peaks[v], score);
    }
    if (key_bias != nullptr) ++key_bias;
  }

  follow_peaks(step, peaks);

  Vec totals[panel_vectors];
  WARPLOOM_UNROLL
  for (int v = 0; v < panel_vectors; ++v) {
    peaks[v] = load(floats, step.peaks + v * lanes);
    totals[v] = hn::Zero(floats);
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
    store(floats, load(floats, step.totals + v * lanes) + totals[v], step.totals + v * lanes);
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
class Prefetcher {
 public:
  explicit Prefetcher(const RowList& list) : upcoming_(list.upcoming), count_(list.count) {}

  HWY_INLINE void advance(std::int64_t rows_used) {
    for (credit_ += rows_used * upcoming_.count; credit_ >= count_; credit_ -= count_) {
      const std::byte* row = *upcoming_.rows++;
      for (std::int64_t byte = 0; byte < upcoming_.row_bytes; byte += cache_line) {
        __builtin_prefetch(row + byte);
      }
    }
  }

 private:
  UpcomingRows upcoming_;
  std::int64_t count_;
  std::int64_t credit_ = 0;
};

template <typename T>
void score(const RowList& keys, const float* query, float* scores) {
  const std::int64_t count = keys.count;
  const std::int64_t features = keys.features;
  Prefetcher prefetcher(keys);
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
    store(quads, reduce_each<Sum>(floats, sums), scores + j);
  }
}

/// Blends `Vectors` vectors of features, from feature `first` on.
template <typename T, int Vectors>
HWY_INLINE void blend_features(const RowList& values, const float* weights, float keep, float* sums,
                               std::int64_t first) {
  Prefetcher prefetcher(values);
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
          .blend = {blend<float>, blend<F16>, blend<BF16>},
          .score_bytes = score<std::int8_t>,
          .blend_bytes = blend<std::int8_t>};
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
