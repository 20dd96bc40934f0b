#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ir/routine.h"

namespace warploom::ir {

/// Pools bilinear samples of each bin of each box, into f32 [n, height, width, channels].
struct RoiAlign final : Routine {
  enum Operand {
    x,       ///< f32 [batch, h, w, channels]
    boxes,   ///< f32 [n, 4]: x1, y1, x2, y2, with pixels' centres at whole numbers.
    images,  ///< i32 [n]
  };

  /// Along a side of a bin. A box that needs more, or is not finite, counts as out of range.
  static constexpr int max_samples = 1024;

  RoiAlign(std::int64_t height, std::int64_t width, int samples, bool aligned, bool takes_largest)
      : height(height),
        width(width),
        samples(samples),
        aligned(aligned),
        takes_largest(takes_largest) {}

  std::string_view name() const override { return "roi_align"; }
  std::string attributes() const override;
  Types infer(Inputs inputs) const override;
  std::vector<Numbers> define(Inputs inputs, const std::vector<Numbers>& values) const override;

  /// One bin of one box, for all channels of an image of this shape. False if it is out of range.
  template <typename Real>
  bool pool(const Real* image, const Shape& shape, const Real* box, std::int64_t bin,
            Real* y) const;

  std::int64_t height, width;
  int samples;
  bool aligned, takes_largest;

 private:
  /// A bin along one axis of `size` pixels.
  template <typename Real>
  struct Side {
    Side(const RoiAlign& op, Real low, Real high, std::int64_t bins, std::int64_t bin,
         std::int64_t size)
        : span(std::max(high - low, op.aligned ? high - low : 1) / static_cast<Real>(bins)),
          start(low + static_cast<Real>(bin) * span),
          count(op.samples > 0 ? static_cast<Real>(op.samples)
                               : std::max<Real>(std::ceil(span), 0)),
          last(static_cast<Real>(size - 1)) {}

    bool is_valid() const { return std::isfinite(start + span) && count <= max_samples; }

    /// The pixel and weight of tap i. Each sample has two taps.
    std::pair<std::int64_t, Real> tap(int i) const {
      const int sample = i / 2;
      const Real place = start + (static_cast<Real>(sample) + Real{0.5}) * span / count;
      if (place < -1 || place > last + 1) return {0, 0};
      const Real inside = std::clamp<Real>(place, 0, last), below = std::floor(inside);
      if (i % 2 == 0) return {static_cast<std::int64_t>(below), 1 - (inside - below)};
      return {static_cast<std::int64_t>(std::min(below + 1, last)), inside - below};
    }

    Real span, start, count, last;
  };
};

template <typename Real>
bool RoiAlign::pool(const Real* image, const Shape& shape, const Real* box, std::int64_t bin,
                    Real* y) const {
  const Side<Real> down(*this, box[1], box[3], height, bin / width, shape[1]);
  const Side<Real> across(*this, box[0], box[2], width, bin % width, shape[2]);
  if (!down.is_valid() || !across.is_valid()) return false;
  const std::int64_t channels = shape[3];
  const Real count = down.count * across.count;
  std::fill_n(y, channels, takes_largest && count > 0 ? -Real{INFINITY} : 0);
  for (int i = 0; i < 2 * static_cast<int>(down.count); ++i) {
    const auto [row, row_weight] = down.tap(i);
    for (int j = 0; j < 2 * static_cast<int>(across.count); ++j) {
      const auto [column, column_weight] = across.tap(j);
      const Real* pixel = image + (row * shape[2] + column) * channels;
      const Real weight = row_weight * column_weight, share = weight / count;
      if (takes_largest) {
        for (std::int64_t c = 0; c < channels; ++c) y[c] = std::max(y[c], weight * pixel[c]);
      } else {
        for (std::int64_t c = 0; c < channels; ++c) y[c] += share * pixel[c];
      }
    }
  }
  return true;
}

}  // namespace warploom::ir
