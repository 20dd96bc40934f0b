#include "backends/cpu/attention_operands.h"

namespace warploom::cpu {

KeyMap::KeyMap(const compile::AttentionKernel& kernel, const Frame& frame) : kernel_(kernel) {
  if (kernel.key_lengths) {
    lengths_ = reinterpret_cast<const std::int32_t*>(frame.origin(*kernel.key_lengths));
    length_stride_ = kernel.key_lengths->layout.axes[0].stride();
  }
  if (kernel.slots) {
    slots_ = reinterpret_cast<const std::int32_t*>(frame.origin(*kernel.slots));
    slot_row_stride_ = kernel.slots->layout.axes[0].stride();
    slot_key_stride_ = kernel.slots->layout.axes[1].stride();
  }
}

bool KeyMap::is_valid() const {
  const std::int64_t slot_count = kernel_.keys.size(0);
  for (std::int64_t row = 0; row < kernel_.queries.size(0); ++row) {
    const std::int64_t keys = length(row);
    if (keys < 0 || keys > kernel_.keys.size(2)) return false;
    if (slots_ == nullptr) continue;
    const std::int64_t distinct = has_slot_per_key() ? keys : std::min<std::int64_t>(keys, 1);
    for (std::int64_t key = 0; key < distinct; ++key) {
      if (slot(row, key) < 0 || slot(row, key) >= slot_count) return false;
    }
  }
  return true;
}

KeyRange KeyMap::visible(std::int64_t row, std::int64_t query) const {
  const std::int64_t keys = length(row);
  if (kernel_.mask == Mask::none) return {0, keys};
  const std::int64_t end = std::max<std::int64_t>(keys - kernel_.queries.size(2) + query + 1, 0);
  if (kernel_.mask == Mask::causal) return {0, end};
  return {std::max<std::int64_t>(end - kernel_.window, 0), end};
}

}  // namespace warploom::cpu
