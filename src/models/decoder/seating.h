#pragma once

#include <list>
#include <optional>

#include "models/decoder/session.h"

namespace warploom::decoder {

/// A slot that one call has to itself.
struct Seat {
  Session* session = nullptr;
  int slot = 0;
  std::size_t kept = 0;  ///< How much of the prompt the slot holds already.
};

/// Owns the caches, and decides which slot a call gets. Not thread-safe.
class Seating {
 public:
  /// See DecoderOptions. Throws for a `batch` that is out of range.
  Seating(Engine& engine, int batch, bool reproducible, Reporter reporter);

  int most_calls() const { return most_calls_; }

  /// A slot of at least `context` tokens; or nothing, if the call has to wait for one.
  std::optional<Seat> take(std::span<const TokenId> prompt, std::int64_t context);

  /// A cache in which a run failed goes once it is idle, since it may be one that does not fit.
  void release(const Seat& seat, bool failed);

 private:
  struct Cache {
    Cache(Engine& engine, CacheSize size, bool is_shared);

    Session session;
    bool is_shared;                       ///< False if it was made for a call that ran alone.
    std::vector<std::uint64_t> released;  ///< For each slot: when, or `taken`.
    int calls = 0;
    bool has_failed = false;
  };

  Cache* find_cache(std::int64_t context);
  Cache* add_cache(std::int64_t context);
  Seat best_seat(Cache& cache, std::span<const TokenId> prompt) const;

  Engine& engine_;
  int most_calls_;
  bool expects_company_, reproducible_;
  Reporter reporter_;
  std::list<Cache> caches_;
  int calls_ = 0;
  std::uint64_t clock_ = 0;
};

}  // namespace warploom::decoder
