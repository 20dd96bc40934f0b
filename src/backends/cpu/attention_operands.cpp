#include "backends/cpu/attention_operands.h"

namespace warploom::cpu {

KeyMap::Integers::Integers(const Frame& frame, const std::optional<compile::View>& view) {
  if (!view) return;
  data_ = reinterpret_cast<const std::int32_t*>(frame.origin(*view));
  std::ranges::transform(view->layout.axes, strides_.begin(), &compile::Axis::stride);
}

KeyMap::KeyMap(const compile::AttentionKernel& kernel, const Frame& frame)
    : kernel_(kernel),
      lengths_(frame, kernel.key_lengths),
      slots_(frame, kernel.pages ? kernel.pages : kernel.slots),
      starts_(frame, kernel.query_starts),
      key_count_(kernel.key_count()),
      run_(kernel.slots && !kernel.slots->layout.axes[1].is_broadcast() ? 1 : kernel.keys.size(2)) {
}

bool KeyMap::is_valid() const {
  const std::int64_t rows = kernel_.row_count(), slot_count = kernel_.keys.size(0);
  if (starts_ && (starts_.at(0) != 0 || starts_.at(rows) != kernel_.queries.size(2))) return false;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t keys = length(row);
    if (keys < 0 || keys > key_count_ || query_count(row) < 0) return false;
    if (!slots_ || query_count(row) == 0) continue;
    for (std::int64_t entry = visible(row, 0).begin / run_; entry * run_ < keys; ++entry) {
      if (slots_.at(row, entry) < 0 || slots_.at(row, entry) >= slot_count) return false;
    }
  }
  return true;
}

KeyRange KeyMap::visible(std::int64_t row, std::int64_t query) const {
  const std::int64_t keys = length(row);
  if (kernel_.mask == Mask::none) return {0, keys};
  const std::int64_t end = std::max<std::int64_t>(keys - query_count(row) + query + 1, 0);
  if (kernel_.mask == Mask::causal) return {0, end};
  return {std::max<std::int64_t>(end - kernel_.window, 0), end};
}

}  // namespace warploom::cpu
