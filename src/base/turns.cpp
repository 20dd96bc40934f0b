#include "base/turns.h"

namespace warploom {

std::unique_lock<Turns> Turns::take(std::chrono::milliseconds interval,
                                    const std::function<void()>& check) {
  std::unique_lock lock(mutex_);
  const auto place = line_.emplace(line_.end());
  try {
    while (!place->wait_for(lock, interval, [&] { return place == line_.begin(); })) check();
  } catch (...) {
    line_.erase(place);
    throw;
  }
  return {*this, std::adopt_lock};
}

void Turns::unlock() {
  const std::scoped_lock lock(mutex_);
  line_.pop_front();
  if (!line_.empty()) line_.front().notify_one();
}

}  // namespace warploom
