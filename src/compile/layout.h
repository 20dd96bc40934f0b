#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "warploom/types.h"

namespace warploom::compile {

/// `size` positions that lie `stride` elements apart. A stride may be zero or negative.
struct Run {
  std::int64_t size = 1;
  std::int64_t stride = 0;

  bool operator==(const Run&) const = default;
};

/// Maps an index along one axis to an offset. The index is split into digits, one for each run, so
/// an axis can stand for several merged ones (heads and features, or windows and their pixels).
class Axis {
 public:
  Axis() = default;
  Axis(std::int64_t size, std::int64_t stride) : Axis(std::vector<Run>{{size, stride}}) {}

  /// Outermost run first. Drops runs of size 1 and merges those that continue each other.
  explicit Axis(const std::vector<Run>& runs);

  const std::vector<Run>& runs() const { return runs_; }
  std::int64_t size() const { return size_; }

  /// A single stride describes it.
  bool is_simple() const { return runs_.size() <= 1; }
  /// The stride of the innermost run; 0 for an axis of size 1.
  std::int64_t stride() const { return runs_.empty() ? 0 : runs_.back().stride; }
  bool is_contiguous() const { return runs_.empty() || (is_simple() && stride() == 1); }
  /// Every index has offset 0.
  bool is_broadcast() const { return is_simple() && stride() == 0; }

  std::int64_t offset_of(std::int64_t index) const {
    if (runs_.empty()) return 0;
    std::int64_t offset = 0;
    for (std::size_t i = runs_.size() - 1; i > 0; --i) {
      offset += index % runs_[i].size * runs_[i].stride;
      index /= runs_[i].size;
    }
    return offset + index * runs_.front().stride;
  }

  bool operator==(const Axis&) const = default;

 private:
  std::vector<Run> runs_;
  std::int64_t size_ = 1;
};

/// Maps a tensor's indices to element offsets: `offset` plus each axis's share.
/// The operations that return an optional fail where no layout describes the result.
struct Layout {
  std::int64_t offset = 0;
  std::vector<Axis> axes;

  static Layout dense(const Shape& shape);

  Shape shape() const;
  /// All axes as one, in row-major order.
  Axis flattened() const;
  bool is_dense() const { return flattened().is_contiguous(); }
  /// Every axis has a single stride.
  bool is_simple() const;
  std::int64_t lowest_offset() const;
  std::int64_t highest_offset() const;

  std::optional<Layout> reshaped(const Shape& shape) const;
  Layout transposed(const std::vector<int>& order) const;
  /// Repeats axes of size 1. The rank stays.
  Layout expanded(const Shape& shape) const;
  std::optional<Layout> sliced(int axis, std::int64_t begin, std::int64_t count,
                               std::int64_t step) const;
  /// Replaces `axis` by two: `count` windows `step` apart, of `size` elements `dilation` apart.
  std::optional<Layout> unfolded(int axis, std::int64_t count, std::int64_t step, std::int64_t size,
                                 std::int64_t dilation) const;

  bool operator==(const Layout&) const = default;
};

/// Such as "[2:512 x 3:64, 64:1] + 128", with each run as size:stride.
std::string to_string(const Layout& layout);

}  // namespace warploom::compile
