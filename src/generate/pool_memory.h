#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "generate/cache_layout.h"
#include "warploom/function.h"

namespace warploom::generate {

/// The buffers of a cache's pools, on their device. A pool doubles when it is full.
class PoolMemory {
 public:
  /// `ports` are those of a program that has all the pools' states. `limit` is in bytes; without
  /// one, the pools leave a part of the free memory to the steps, and to others.
  PoolMemory(Device device, const CacheLayout& layout, const std::vector<FunctionPort>& ports,
             std::size_t limit);

  std::int64_t pages(int pool) const { return pools_[pool].pages; }
  NamedSizes sizes() const;
  std::size_t bytes() const;

  /// The size that PageMemory::grow should give the pool, which may be the one that it has. If
  /// the steps are known to need `kept` of the free bytes, the pools may have the rest.
  std::int64_t affordable(int pool, std::int64_t pages, bool is_needed,
                          std::optional<std::size_t> kept) const;

  /// What the pools take for one sequence of so many tokens, or of the whole context if less.
  std::size_t bytes_for(std::int64_t tokens) const;

  /// Nothing may be using the buffers. If the memory runs out, the pool stays as it was.
  void resize(int pool, std::int64_t pages);

  /// The buffer of a state, if that lies in a pool.
  const Buffer* find(const std::string& name) const;

  /// Queues a copy.
  Event copy(const PageCopy& copy, const Event& after);

 private:
  struct State {
    std::string name;
    TensorType page;  ///< Its first axis is 1.
    Buffer buffer;
  };

  /// A page goes by way of a buffer of its own, as a graph that read and wrote one state would copy
  /// all of it.
  struct Copier {
    Context out, in;
  };

  struct Pool {
    std::vector<State> states;
    std::int64_t pages = 0, first_size = 0;
    std::size_t page_bytes = 0;
    std::optional<Function> out, in;
    std::optional<Copier> copier;
  };

  void resize(State& state, std::int64_t pages);
  Copier& copier_of(Pool& pool);

  Device device_;
  CacheLayout layout_;
  std::size_t limit_;
  std::vector<Pool> pools_;
  std::map<std::string, Function> movers_;  ///< By the type of a page.
};

}  // namespace warploom::generate
