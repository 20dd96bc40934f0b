#pragma once

#include <bit>
#include <cstddef>
#include <optional>
#include <vector>

namespace warploom::text {

/// Finds the rows of a table, which is kept elsewhere, by the hashes of their keys. A vocabulary is
/// indexed at every start, and this flat array fills several times faster than a node-based map.
class HashIndex {
 public:
  explicit HashIndex(std::size_t rows = 0) : slots_(std::bit_ceil(rows + rows / 2 + 1)) {}

  /// At most as often as the constructor was told.
  void insert(std::size_t hash, int row) {
    std::size_t at = hash & mask();
    while (slots_[at].row != vacant) at = (at + 1) & mask();
    slots_[at] = {check_of(hash), row};
  }

  /// The first row inserted with this hash that `matches` accepts.
  template <typename Predicate>
  std::optional<int> find(std::size_t hash, Predicate matches) const {
    for (std::size_t at = hash & mask(); slots_[at].row != vacant; at = (at + 1) & mask()) {
      if (slots_[at].check == check_of(hash) && matches(slots_[at].row)) return slots_[at].row;
    }
    return std::nullopt;
  }

 private:
  static constexpr int vacant = -1;

  struct Slot {
    unsigned check = 0;  ///< More of the hash, which spares most visits to the table.
    int row = vacant;
  };

  static unsigned check_of(std::size_t hash) { return static_cast<unsigned>(hash >> 24); }
  std::size_t mask() const { return slots_.size() - 1; }

  std::vector<Slot> slots_;
};

}  // namespace warploom::text
