#include "runtime/memory_limit.h"

#include <algorithm>

#include "base/byte_text.h"
#include "base/fail.h"

namespace warploom::runtime {

MemoryLimit::MemoryLimit(const Backend& backend, std::size_t bytes)
    : backend_(backend), limit_(backend.is_host() ? 0 : bytes) {}

std::size_t MemoryLimit::free_bytes() const {
  const std::size_t free = backend_.free_bytes();
  return limit_ == 0 ? free : std::min(free, limit_ - *used_);
}

std::shared_ptr<void> MemoryLimit::claim(std::size_t bytes) {
  if (limit_ == 0) return nullptr;
  std::size_t used = *used_;
  do {
    if (bytes <= limit_ - used) continue;
    fail(ErrorKind::out_of_memory, "{} cannot allocate {}: it is held to {}, and {} are in use",
         backend_.info().name, byte_text(bytes), byte_text(limit_), byte_text(used));
  } while (!used_->compare_exchange_weak(used, used + bytes));
  return {used_.get(), [count = used_, bytes](void* /*pointer*/) { *count -= bytes; }};
}

std::shared_ptr<Memory> MemoryLimit::allocate(
    std::size_t bytes, const std::function<std::shared_ptr<Memory>()>& make) {
  struct Claimed {
    std::shared_ptr<void> claim;
    std::shared_ptr<Memory> memory;
  };
  if (limit_ == 0) return make();
  const auto claimed = std::make_shared<Claimed>(Claimed{claim(bytes), make()});
  return {claimed, claimed->memory.get()};
}

std::shared_ptr<MemoryLimit::Promise> MemoryLimit::promise() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(promises_, [](const auto& each) { return each.expired(); });
  auto promise = std::make_shared<Promise>();
  promises_.push_back(promise);
  return promise;
}

std::size_t MemoryLimit::promised_bytes() {
  const std::scoped_lock lock(mutex_);
  std::size_t bytes = 0;
  for (const auto& each : promises_) {
    if (const auto promise = each.lock()) bytes += *promise;
  }
  return bytes;
}

}  // namespace warploom::runtime
