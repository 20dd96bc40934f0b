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
      : batch(kernel.queries.size(0)),
        heads(kernel.queries.size(1)),
        kv_heads(kernel.keys.size(1)),
        group(heads / kv_heads),
        queries(kernel.queries.size(2)),
        keys(kernel.keys.size(2)),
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

/// The lengths and slots of one run.
class KeyMap {
 public:
  KeyMap(const compile::AttentionKernel& kernel, const Frame& frame);

  /// Whether every length, and every slot that will be used, is in range.
  bool is_valid() const;

  std::int64_t length(std::int64_t row) const {
    return lengths_ != nullptr ? lengths_[row * length_stride_] : kernel_.keys.size(2);
  }

  std::int64_t slot(std::int64_t row, std::int64_t key) const {
    return slots_ != nullptr ? slots_[row * slot_row_stride_ + key * slot_key_stride_] : row;
  }
  bool has_slot_per_key() const { return slot_key_stride_ != 0; }

  /// Both ends rise with `query`.
  KeyRange visible(std::int64_t row, std::int64_t query) const;

 private:
  const compile::AttentionKernel& kernel_;
  const std::int32_t* lengths_ = nullptr;
  std::int64_t length_stride_ = 0;
  const std::int32_t* slots_ = nullptr;
  std::int64_t slot_row_stride_ = 0;
  std::int64_t slot_key_stride_ = 0;
};

}  // namespace warploom::cpu
