#pragma once

// The search for the scale and minimum of one group of values, which all formats share.
//
// Rounding to a grid and fitting the grid to the rounded values by least squares each lower the
// squared error, but stop at the nearest local minimum. So the search starts from several grids.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "ir/block_formats.h"

namespace warploom::ir::blocks {

using Four = float __attribute__((vector_size(16)));

/// The values of `code - zero` that format F can store.
template <typename F>
class Levels {
 public:
  Levels() {
    if constexpr (F::has_table) {
      // Levels are whole numbers, so the nearest one changes only at multiples of a half.
      for (std::size_t half = 0; half < codes_.size(); ++half) {
        const float value = (static_cast<float>(half) + 0.5F) / 2 - F::zero;
        for (Word code = 1; code < 16; ++code) {
          if (std::abs(of(code) - value) < std::abs(of(codes_[half]) - value)) codes_[half] = code;
        }
        nearest_[half] = of(codes_[half]);
      }
      lowest = nearest_.front();
      highest = nearest_.back();
    }
  }

  Four nearest(Four values) const {
    values = values > lowest ? values : lowest;
    values = values < highest ? values : highest;
    if constexpr (F::has_table) {
      return Four{nearest_[half_of(values[0])], nearest_[half_of(values[1])],
                  nearest_[half_of(values[2])], nearest_[half_of(values[3])]};
    }
    // A float this large has no fraction, so the addition rounds.
    return (values + 0x1.8p23F) - 0x1.8p23F;
  }

  Byte code_of(float level) const {
    return F::has_table ? codes_[half_of(level)] : static_cast<int>(level) + F::zero;
  }

  float lowest = -F::zero;
  float highest = (1 << F::bits) - 1 - F::zero;

 private:
  static float of(Word code) { return static_cast<float>(F::look_up(code) & 255) - F::zero; }
  static int half_of(float value) { return static_cast<int>(2 * (value + F::zero)); }

  std::array<Byte, F::has_table ? 512 : 0> codes_{};
  std::array<float, F::has_table ? 512 : 0> nearest_{};
};

/// A grid, and the sum of squared errors with which it holds a group.
struct Fit {
  Affine grid{};
  float error = INFINITY;

  void keep_better(const Fit& other) {
    if (other.error < error) *this = other;
  }
};

/// F::group consecutive values.
template <typename F>
class Group {
 public:
  Group(const float* values, const Levels<F>& levels) : levels_(levels) {
    std::memcpy(values_.data(), values, sizeof values_);
    for (int i = 0; i < F::group; ++i) {
      low_ = std::min(low_, values[i]);
      high_ = std::max(high_, values[i]);
    }
  }

  /// The value of the largest magnitude.
  float peak() const { return -low_ > high_ ? low_ : high_; }

  Fit measure(Affine grid) const {
    Four squares{};
    for_each_level(grid, [&](Four /*level*/, Four miss) { squares += miss * miss; });
    return {grid, sum(squares)};
  }

  /// The best grid, if its scale and minimum could be stored exactly.
  Affine search() const {
    if constexpr (F::bits == 8) return {std::abs(peak()) / levels_.highest, 0};
    Fit best;
    if constexpr (F::has_minimum) {
      // The formats with several groups in a block cannot store a minimum below zero.
      const float low = F::values == F::group ? low_ : std::min(low_, 0.0F);
      for (const float stretch : {-0.6F, -0.3F, 0.0F, 0.3F, 0.6F, 0.9F}) {
        const float scale = (high_ - low) / (levels_.highest + stretch);
        best.keep_better(refit({scale, -low}));
        if (stretch != 0) best.keep_better(refit({scale, -low - stretch * scale}));
      }
    } else {
      // The levels reach further below zero than above, so the peak goes there.
      const float step = F::has_table ? 4 : 0.2F;
      for (int i = -5; i <= 5; ++i) {
        best.keep_better(refit({peak() / (levels_.lowest + step * i), 0}));
        if (F::has_table) best.keep_better(refit({peak() / (levels_.highest + step * i), 0}));
      }
    }
    best.keep_better(refit(best.grid));
    return best.grid;
  }

  void write_codes(Affine grid, Byte* codes) const {
    for_each_level(grid, [&](Four level, Four /*miss*/) {
      for (int lane = 0; lane < 4; ++lane) *codes++ = levels_.code_of(level[lane]);
    });
  }

 private:
  static float sum(Four lanes) { return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]); }

  template <typename Visit>
  void for_each_level(Affine grid, Visit visit) const {
    const float inverse = std::abs(grid.scale) > 1e-20F ? 1 / grid.scale : 0;
    for (Four values : values_) {
      if constexpr (F::has_minimum) values += grid.minimum;
      const Four level = levels_.nearest(values * inverse);
      visit(level, values - level * grid.scale);
    }
  }

  /// Rounds to `grid`, then moves the grid by the regression of the misses on the levels.
  Fit refit(Affine grid) const {
    Four l{}, ll{}, m{}, ml{}, mm{};
    for_each_level(grid, [&](Four level, Four miss) {
      l += level, ll += level * level, m += miss, ml += miss * level, mm += miss * miss;
    });
    const float mean_level = F::has_minimum ? sum(l) / F::group : 0;
    const float mean_miss = F::has_minimum ? sum(m) / F::group : 0;
    const float variance = sum(ll) - F::group * mean_level * mean_level;
    const float covariance = sum(ml) - F::group * mean_level * mean_miss;
    const float slope = variance > 0.25F ? covariance / variance : 0;
    const Affine moved{grid.scale + slope, grid.minimum - mean_miss + slope * mean_level};
    if (F::values == F::group || moved.minimum >= 0) {
      return {moved, sum(mm) - slope * covariance - F::group * mean_miss * mean_miss};
    }
    // The minimum cannot be stored, so the regression goes through zero.
    const float shift = grid.minimum, product = sum(ml) - shift * sum(l);
    const float step = product / std::max(sum(ll), 1.0F);
    return {{grid.scale + step, 0},
            sum(mm) + shift * (F::group * shift - 2 * sum(m)) - step * product};
  }

  std::array<Four, F::group / 4> values_{};
  const Levels<F>& levels_;
  float low_ = INFINITY, high_ = -INFINITY;
};

}  // namespace warploom::ir::blocks
