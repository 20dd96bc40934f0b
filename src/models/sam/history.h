#pragma once

// Which of an object's past frames the memory attention sees, and when they are forgotten.

#include <cstdint>
#include <deque>
#include <vector>

#include "models/sam/config.h"

namespace warploom::sam {

struct PastFrame {
  static constexpr std::int32_t no_slot = -1;

  std::int64_t frame = 0;
  bool is_anchor = false;       ///< A conditioning frame: the object started or was confirmed here.
  std::int32_t slot = no_slot;  ///< Of its memory in the bank, until only the pointer is needed.
  std::vector<float> pointer;
};

class History {
 public:
  struct Memory {
    std::int32_t slot, age;  ///< An anchor's age is 0.
  };

  bool empty() const { return frames_.empty(); }
  void add(PastFrame frame) { frames_.push_back(std::move(frame)); }

  /// What the frame `now` attends.
  std::vector<Memory> memories(const MemoryConfig& c, std::int64_t now) const;

  /// The latest first, and no more than `most`.
  std::vector<const PastFrame*> pointers(std::int64_t now, std::int64_t reach,
                                         std::int64_t most) const;

  /// Drops what no frame from `now` on will need, and adds its slots to `free_slots`.
  void forget(const MemoryConfig& c, std::int64_t now, std::int64_t most_pointers,
              std::vector<std::int32_t>& free_slots);
  void clear(std::vector<std::int32_t>& free_slots);

 private:
  std::deque<PastFrame> frames_;  ///< The earliest first.
};

}  // namespace warploom::sam
