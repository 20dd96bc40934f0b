#pragma once

// While a graph with named sizes is compiled, its layouts hold those. A backend is given numbers,
// and reads them through the accessors that return integers.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/guards.h"

namespace warploom::compile {

/// `size` positions that lie `stride` elements apart. A stride may be zero or negative.
struct Run {
  Dim size = 1;
  Dim stride = 0;

  bool operator==(const Run& other) const {
    return ir::known_equal(size, other.size) && ir::known_equal(stride, other.stride);
  }
};

/// Most axes have one run, which is held in place: each new size copies a whole program's.
class Runs {
 public:
  std::size_t size() const { return count_; }
  bool empty() const { return count_ == 0; }
  const Run* begin() const { return several_.empty() ? &first_ : several_.data(); }
  const Run* end() const { return begin() + size(); }
  const Run& operator[](std::size_t i) const { return begin()[i]; }
  const Run& back() const { return end()[-1]; }
  Run& back() { return several_.empty() ? first_ : several_.back(); }

  void push_back(const Run& run) {
    if (count_ == 1) several_.push_back(first_);
    if (count_++ == 0) {
      first_ = run;
    } else {
      several_.push_back(run);
    }
  }

  operator std::vector<Run>() const { return {begin(), end()}; }
  bool operator==(const Runs& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  Run first_;
  std::vector<Run> several_;
  std::size_t count_ = 0;
};

/// Maps an index along one axis to an offset. The index is split into digits, one for each run, so
/// an axis can stand for several merged ones (heads and features, or windows and their pixels).
class Axis {
 public:
  Axis() = default;
  Axis(const Dim& size, const Dim& stride) { append({size, stride}); }

  /// Outermost run first. Drops runs of size 1 and merges those that continue each other.
  explicit Axis(const std::vector<Run>& runs);

  const Runs& runs() const { return runs_; }
  const Dim& dim() const { return size_; }
  std::int64_t size() const { return size_; }

  /// A single stride describes it.
  bool is_simple() const { return runs_.size() <= 1; }
  /// The stride of the innermost run; 0 for an axis of size 1.
  Dim step() const { return runs_.empty() ? Dim(0) : runs_.back().stride; }
  std::int64_t stride() const {
    return runs_.empty() ? 0 : static_cast<std::int64_t>(runs_.back().stride);
  }
  /// The size of the innermost run.
  std::int64_t inner_size() const { return runs_.empty() ? size_ : runs_.back().size; }
  bool is_contiguous() const { return runs_.empty() || (is_simple() && runs_[0].stride == 1); }
  /// Every index has offset 0.
  bool is_broadcast() const { return runs_.empty() || (is_simple() && runs_[0].stride == 0); }

  /// `Index` is an integer or a Dim.
  template <typename Index>
  auto offset_of(const Index& position) const {
    using Size = std::conditional_t<std::integral<Index>, std::int64_t, Dim>;
    Size offset = 0, index = position;
    if (runs_.empty()) return offset;
    for (std::size_t i = runs_.size() - 1; i > 0; --i) {
      offset += index % Size(runs_[i].size) * Size(runs_[i].stride);
      index /= Size(runs_[i].size);
    }
    return offset + index * Size(runs_[0].stride);
  }

  bool operator==(const Axis& other) const { return runs_ == other.runs_; }

 private:
  friend struct Layout;

  void append(const Run& run);

  Runs runs_;
  Dim size_ = 1;
};

/// Maps a tensor's indices to element offsets: `offset` plus each axis's share.
/// The operations that return an optional fail where no layout describes the result.
struct Layout {
  Dim offset = 0;
  std::vector<Axis> axes;

  static Layout dense(const Dims& shape);

  Dims dims() const;
  Shape shape() const { return dims().numbers(); }
  /// All axes as one, in row-major order.
  Axis flattened() const;
  bool is_dense() const { return flattened().is_contiguous(); }
  /// Every axis has a single stride.
  bool is_simple() const;
  std::int64_t lowest_offset() const;
  std::int64_t highest_offset() const;

  std::optional<Layout> reshaped(const Dims& shape) const;
  Layout transposed(const std::vector<int>& order) const;
  /// Repeats axes of size 1. The rank stays.
  Layout expanded(const Dims& shape) const;
  std::optional<Layout> sliced(int axis, const Dim& begin, const Dim& count,
                               std::int64_t step) const;
  /// Replaces `axis` by two: `count` windows `step` apart, of `size` elements `dilation` apart.
  std::optional<Layout> unfolded(int axis, const Dim& count, std::int64_t step, std::int64_t size,
                                 std::int64_t dilation) const;

  bool operator==(const Layout& other) const {
    return axes == other.axes && ir::known_equal(offset, other.offset);
  }
};

/// Such as "[2:512 x 3:64, 64:1] + 128", with each run as size:stride.
std::string to_string(const Layout& layout);

}  // namespace warploom::compile
