#pragma once

// What the two attention kernels share: where things are, and which keys a query sees.

#include <algorithm>
#include <limits>

#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// Where the running maximum of the scores starts. With -inf, a hidden key would give NaN.
constexpr float no_peak = std::numeric_limits<float>::lowest();

struct AttentionSizes {
  explicit AttentionSizes(const compile::AttentionKernel& kernel)
      : batch(kernel.row_count()),
        heads(kernel.queries.size(1)),
        kv_heads(kernel.keys.size(1)),
        group(heads / kv_heads),
        queries(kernel.queries.size(2)),
        keys(kernel.key_count()),
        key_features(kernel.keys.size(3)),
        value_features(kernel.values.size(3)) {}

  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t group;  ///< Heads for each kv head.
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t key_features;
  std::int64_t value_features;
};

/// Keys from `begin` up to `end`.
struct KeyRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  bool empty() const { return begin >= end; }
  std::int64_t size() const { return end - begin; }
  KeyRange within(KeyRange other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

/// A view with four simple axes, in one run's memory.
class BoundView {
 public:
  BoundView(const Frame& frame, const compile::View& view) : origin_(frame.origin(view)) {
    for (int axis = 0; axis < 3; ++axis) {
      byte_strides_[axis] = view.layout.axes[axis].stride() * element_bytes(view.dtype);
    }
  }

  std::byte* at(std::int64_t batch, std::int64_t head, std::int64_t position = 0) const {
    return origin_ + batch * byte_strides_[0] + head * byte_strides_[1] +
           position * byte_strides_[2];
  }

  std::int64_t position_bytes() const { return byte_strides_[2]; }

 private:
  std::byte* origin_;
  std::array<std::int64_t, 3> byte_strides_{};
};

/// The queries, lengths and slots of one run's rows.
class KeyMap {
 public:
  KeyMap(const compile::AttentionKernel& kernel, const Frame& frame);

  /// Whether every start and length, and every slot that will be used, is in range.
  bool is_valid() const;

  std::int64_t first_query(std::int64_t row) const { return starts_ ? starts_.at(row) : 0; }
  std::int64_t query_count(std::int64_t row) const {
    return starts_ ? starts_.at(row + 1) - starts_.at(row) : kernel_.queries.size(2);
  }

  std::int64_t length(std::int64_t row) const { return lengths_ ? lengths_.at(row) : key_count_; }

  /// `count` keys that follow each other in memory.
  struct Place {
    std::int64_t slot, position, count;
  };

  Place place(std::int64_t row, std::int64_t key) const {
    const std::int64_t entry = key / run_, offset = key % run_;
    return {slots_ ? slots_.at(row, entry) : row, kernel_.pages ? offset : key, run_ - offset};
  }
  bool has_one_slot_per_row() const { return run_ >= key_count_; }

  /// Both ends rise with `query`, which counts from the row's first.
  KeyRange visible(std::int64_t row, std::int64_t query) const;

 private:
  class Integers {
   public:
    Integers(const Frame& frame, const std::optional<compile::View>& view);

    explicit operator bool() const { return data_ != nullptr; }
    std::int64_t at(std::int64_t i, std::int64_t j = 0) const {
      return data_[i * strides_[0] + j * strides_[1]];
    }

   private:
    const std::int32_t* data_ = nullptr;
    std::array<std::int64_t, 2> strides_{};
  };

  const compile::AttentionKernel& kernel_;
  Integers lengths_, slots_, starts_;
  std::int64_t key_count_;
  std::int64_t run_;  ///< The keys that one entry of `slots_` stands for.
};

/// The softmax of a head before its first key.
struct SoftmaxStart {
  SoftmaxStart(const compile::AttentionKernel& kernel, const Frame& frame, std::int64_t head) {
    if (!kernel.sinks) return;
    const float sink = part_at<float>(frame.origin(*kernel.sinks),
                                      0)[kernel.sinks->layout.axes[0].offset_of(head)];
    if (sink < no_peak) return;
    peak = sink;
    total = 1;
  }

  float peak = no_peak, total = 0;
};

/// A ragged batch is shared: rows of up to this many queries are the few-query kernel's.
constexpr std::int64_t most_short_queries = 16;

/// The factor of each token's keys or values, if they are i8.
class TokenScales {
 public:
  TokenScales(const Frame& frame, const std::optional<compile::View>& view) {
    if (view) view_.emplace(frame, *view);
  }

  explicit operator bool() const { return view_.has_value(); }
  float at(std::int64_t slot, std::int64_t head, std::int64_t position) const {
    return view_ ? *part_at<float>(view_->at(slot, head, position), 0) : 1;
  }

 private:
  std::optional<BoundView> view_;
};

}  // namespace warploom::cpu
