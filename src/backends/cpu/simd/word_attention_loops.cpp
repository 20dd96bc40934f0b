#include "backends/cpu/simd/word_attention_loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"
#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/word_attention_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/integer_dots-inl.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

// ---- Rounding ----

/// Short of 2^31 by more than rounding can add.
constexpr float largest_sum = 0x1.Fp30F;

/// With this code in all `depth` places of both operands, a sum still fits.
HWY_INLINE float largest_code(std::int64_t depth) {
  return std::floor(std::sqrt(largest_sum / static_cast<float>(std::max<std::int64_t>(depth, 2))));
}

/// The code is in the low half of each lane.
HWY_INLINE Words code_of(Vec x, Vec inverse_scale) {
  return hn::BitCast(ints, hn::MulAdd(x, inverse_scale, splat(anchor)));
}

/// Rounds one vector of each row, and puts the codes of each two rows in one.
HWY_INLINE void pair_rows(float* top, std::int64_t rows, std::int64_t stride, Vec inverse_scale) {
  const auto codes = [&](std::int64_t r) HWY_ATTR {
    return code_of(load(floats, top + r * stride), inverse_scale);
  };
  for (std::int64_t r = 0; r < rows; r += 2) {
    const Words low = hn::And(codes(r), hn::Set(ints, 0xFFFF));
    const Words pairs = r + 1 < rows ? hn::Or(low, hn::ShiftLeft<16>(codes(r + 1))) : low;
    store(floats, hn::BitCast(floats, pairs), top + r / 2 * stride);
  }
}

/// In each lane. Magnitudes are compared as integers, among which NaN is the largest.
HWY_INLINE Words largest_magnitudes(const float* first, std::int64_t count, std::int64_t stride) {
  // The floor keeps the scale's reciprocal finite.
  Words peaks = hn::BitCast(ints, splat(0x1p-110F));
  for (std::int64_t i = 0; i < count; ++i) {
    peaks = hn::Max(peaks, hn::BitCast(ints, hn::Abs(load(floats, first + i * stride))));
  }
  return peaks;
}

void round_rows(const WordRounding& matrix) {
  const hn::Rebind<std::int16_t, Floats> codes;
  const Vec unit = splat(1 / largest_code(matrix.cols));
  for (std::int64_t r = 0; r < matrix.rows; ++r) {
    float* row = matrix.values + r * matrix.cols;
    const Words peaks = largest_magnitudes(row, matrix.cols / lanes, lanes);
    const Vec scale = hn::BitCast(floats, hn::MaxOfLanes(ints, peaks)) * unit;
    const Vec inverse = splat(1) / scale;
    matrix.scales[r] = hn::GetLane(scale);
    for (std::int64_t col = 0; col < matrix.cols; col += lanes) {
      const Words wide = code_of(load(floats, row + col), inverse) - hn::Set(ints, anchor_bits);
      hn::StoreU(hn::DemoteTo(codes, wide), codes, reinterpret_cast<std::int16_t*>(row) + col);
    }
  }
}

void round_columns(const WordRounding& matrix) {
  const std::int64_t rows = matrix.rows, stride = matrix.cols;
  const Vec unit = splat(1 / largest_code(rows));
  for (std::int64_t col = 0; col < matrix.cols; col += lanes) {
    float* top = matrix.values + col;
    const Vec scale = hn::BitCast(floats, largest_magnitudes(top, rows, stride)) * unit;
    store(floats, scale, matrix.scales + col);
    pair_rows(top, rows, stride, splat(1) / scale);
  }
}

// ---- Products ----

/// Multiplies words [rows, depth] by a panel of words [depth, panel_cols].
struct WordProduct {
  const float* lhs;
  std::int64_t row_stride;
  std::int64_t depth_stride;
  const float* row_scales;
  const float* panel;
  std::int64_t rows;
  std::int64_t depth;
};

/// Calls `use(row, v, products)` for each vector of `Rows` rows.
template <bool Vnni, int Rows, typename Use>
HWY_INLINE void multiply_strip(const WordProduct& product, std::int64_t row, const Use& use) {
  Words sums[Rows][panel_vectors];
  WARPLOOM_UNROLL
  for (int i = 0; i < Rows * panel_vectors; ++i) {
    sums[i / panel_vectors][i % panel_vectors] = hn::Zero(ints);
  }
  const std::int64_t row_stride = product.row_stride, depth_stride = product.depth_stride;
  const float* lhs = product.lhs + row * row_stride;
  const float* panel = product.panel;
  const float* const end = panel + product.depth * panel_cols;
  do {
    Words columns[panel_vectors];
    WARPLOOM_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      columns[v] = hn::BitCast(ints, load(floats, panel + v * lanes));
    }
    WARPLOOM_UNROLL
    for (int r = 0; r < Rows; ++r) {
      add_short_products<Vnni>(splat_word(lhs + r * row_stride), columns, sums[r]);
    }
    lhs += depth_stride;
  } while ((panel += panel_cols) != end);
  WARPLOOM_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Vec scale = splat(product.row_scales[row + r]);
    WARPLOOM_UNROLL
    for (int v = 0; v < panel_vectors; ++v) {
      use((row + r) * panel_cols + v * lanes, v, hn::ConvertTo(floats, sums[r][v]) * scale);
    }
  }
}

template <bool Vnni, typename Use>
HWY_INLINE void multiply(const WordProduct& product, PendingLines& lines, const Use& use) {
  constexpr std::int64_t lines_per_strip = 4;
  std::int64_t row = 0;
  for (; row + strip_rows <= product.rows; row += strip_rows) {
    const auto* last = lines.next + std::min(lines_per_strip, lines.end - lines.next);
    while (lines.next != last) __builtin_prefetch(*lines.next++, 0, 2);
    multiply_strip<Vnni, strip_rows>(product, row, use);
  }
  for (; row + 2 <= product.rows; row += 2) multiply_strip<Vnni, 2>(product, row, use);
  if (row < product.rows) multiply_strip<Vnni, 1>(product, row, use);
}

// ---- Softmax ----

/// 2^x for x up to 0, to 8e-5 relative, and no less than 2^-64. It keeps a NaN.
HWY_INLINE Vec coarse_power(Vec x) {
  x = hn::Max(splat(-64), x);
  const Vec shifted = x + splat(math::exponent_shifter);
  const Vec fraction = x - (shifted - splat(math::exponent_shifter));
  return math::polynomial(fraction, 0.999928074F, 0.693260986F, 0.242611122F, 0.0551716691F) *
         math::power_of_two(shifted);
}

/// Turns one vector of each row of scores into weights, and gives their sum. They are relative to
/// the peak of this block alone, so that every block uses all the bits of its codes.
HWY_INLINE Vec weigh(float* scores, std::int64_t keys, Vec scale, Vec peak) {
  Vec total = hn::Zero(floats);
  for (std::int64_t key = 0; key < keys; ++key, scores += panel_cols) {
    const Vec weight = coarse_power((load(floats, scores) - peak) * scale);
    total += weight;
    store(floats, weight, scores);
  }
  return total;
}

template <bool Vnni>
void attend(const WordBlock& block) {
  float* const scores = block.scores;
  Vec tops[panel_vectors];
  std::fill_n(tops, panel_vectors, splat(-math::infinity));
  multiply<Vnni>({block.keys, block.key_features, 1, block.key_scales, block.queries,
                  block.key_count, block.key_features / 2},
                 *block.upcoming, [&](std::int64_t place, int v, Vec score) HWY_ATTR {
                   tops[v] = hn::Max(tops[v], score);
                   store(floats, score, scores + place);
                 });

  const Vec room = splat(largest_sum / largest_code(block.key_count));
  Vec kept[panel_vectors], added[panel_vectors];
  for (int v = 0; v < panel_vectors; ++v) {
    const std::int64_t col = v * lanes;
    const Vec scale = load(floats, block.query_scales + col) * splat(std::numbers::log2e_v<float>);
    const Vec total = weigh(scores + col, block.key_count, scale, tops[v]);
    // A block in which one key takes most of the weight has room for finer codes, and needs them.
    const Vec largest = hn::Min(splat(32767), room / total);
    pair_rows(scores + col, block.key_count, panel_cols, largest);
    const Vec old = load(floats, block.peaks + col), top = tops[v] * scale;
    const Vec peak = hn::Max(old, top);
    const Vec share = math::decay((top - peak) * splat(std::numbers::ln2_v<float>));
    kept[v] = math::decay((old - peak) * splat(std::numbers::ln2_v<float>));
    added[v] = share / largest;
    store(floats, peak, block.peaks + col);
    store(floats, load(floats, block.totals + col) * kept[v] + total * share, block.totals + col);
  }

  float* const sums = block.sums;
  multiply<Vnni>({block.values, 1, block.value_features, block.value_scales, scores,
                  block.value_features, ceil_div(block.key_count, 2)},
                 *block.upcoming, [&](std::int64_t place, int v, Vec sum) HWY_ATTR {
                   const Vec old = load(floats, sums + place) * kept[v];
                   store(floats, hn::MulAdd(sum, added[v], old), sums + place);
                 });
}

WordAttentionLoops loops() { return {lanes, round_rows, round_columns, attend<false>}; }

WordAttentionLoops vnni_loops() {
  return {lanes, round_rows, round_columns, attend<has_vnni_form>};
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

WordAttentionLoops word_attention_loops(std::int64_t target, bool vnni) {
  if (target == HWY_NEON) return {};
  return vnni ? WARPLOOM_CALL_FOR_TARGET(target, vnni_loops)
              : WARPLOOM_CALL_FOR_TARGET(target, loops);
}

}  // namespace warploom::cpu
#endif
