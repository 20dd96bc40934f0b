#include "models/sam/history.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace warploom::sam {

std::vector<History::Memory> History::memories(const MemoryConfig& c, std::int64_t now) const {
  std::vector<Memory> seen;
  std::int64_t anchors = 0;
  for (const PastFrame& past : std::views::reverse(frames_)) {
    if (past.slot == PastFrame::no_slot) continue;
    const std::int64_t age = now - past.frame;
    if (past.is_anchor && (c.anchors < 0 || anchors++ < c.anchors)) {
      seen.push_back({past.slot, 0});
    } else if (age <= c.recent) {
      seen.push_back({past.slot, static_cast<std::int32_t>(age)});
    }
  }
  return seen;
}

std::vector<const PastFrame*> History::pointers(std::int64_t now, std::int64_t reach,
                                                std::int64_t most) const {
  std::vector<const PastFrame*> seen;
  for (auto past = frames_.rbegin(); past != frames_.rend() && std::ssize(seen) < most; ++past) {
    if (past->is_anchor || now - past->frame < reach) seen.push_back(&*past);
  }
  return seen;
}

void History::forget(const MemoryConfig& c, std::int64_t now, std::int64_t most_pointers,
                     std::vector<std::int32_t>& free_slots) {
  const std::vector<Memory> needed = memories(c, now);
  for (PastFrame& past : frames_) {
    if (past.slot != PastFrame::no_slot &&
        std::ranges::count(needed, past.slot, &Memory::slot) == 0)
      free_slots.push_back(std::exchange(past.slot, PastFrame::no_slot));
  }
  std::erase_if(frames_, [&](const PastFrame& past) {
    return past.slot == PastFrame::no_slot && !past.is_anchor && now - past.frame >= c.pointers;
  });
  while (std::ssize(frames_) > most_pointers && frames_.front().slot == PastFrame::no_slot)
    frames_.pop_front();
}

void History::clear(std::vector<std::int32_t>& free_slots) {
  for (const PastFrame& past : frames_) {
    if (past.slot != PastFrame::no_slot) free_slots.push_back(past.slot);
  }
  frames_.clear();
}

}  // namespace warploom::sam
