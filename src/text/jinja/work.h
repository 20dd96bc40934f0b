#pragma once

// A template comes with a download, so its time and memory are limited. Work is counted in bytes
// copied, and whatever makes or visits a value pays for it.

#include <cstddef>

namespace warploom::text::jinja {

/// Four million steps are allowed, and a message takes about a hundred.
constexpr std::size_t max_work = std::size_t{1} << 30;

constexpr std::size_t step_work = 256;
constexpr std::size_t item_work = 64;  ///< For an item of a list, or a character that is examined.

/// Counts the work of its thread while it lives.
class WorkMeter {
 public:
  WorkMeter();
  WorkMeter(const WorkMeter&) = delete;
  WorkMeter& operator=(const WorkMeter&) = delete;
  ~WorkMeter();
};

/// Throws if that takes the thread's meter past the limit. Without a meter, it does nothing.
void spend(std::size_t work);

}  // namespace warploom::text::jinja
