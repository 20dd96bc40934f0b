#include "backends/cuda/staging.h"

#include <algorithm>
#include <cstring>

namespace warploom::cuda {
namespace {

constexpr std::size_t chunk_bytes = std::size_t{2} << 20;

}  // namespace

Staging::Chunk Staging::take_chunk() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    Chunk chunk = std::move(idle_.back());
    idle_.pop_back();
    return chunk;
  }
  void* memory = nullptr;
  check(cuMemHostAlloc(&memory, chunk_bytes, 0), "allocating");
  return Chunk(static_cast<std::byte*>(memory));
}

void Staging::upload(CUdeviceptr to, std::span<const std::byte> bytes) {
  Chunk chunk = take_chunk();
  for (std::size_t done = 0; done < bytes.size(); done += chunk_bytes) {
    const std::size_t count = std::min(chunk_bytes, bytes.size() - done);
    std::memcpy(chunk.get(), &bytes[done], count);
    finish_copy(cuMemcpyHtoDAsync(to + done, chunk.get(), count, CU_STREAM_PER_THREAD));
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(chunk));
}

}  // namespace warploom::cuda
