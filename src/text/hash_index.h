#pragma once

#include <bit>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace warploom::text {

inline std::size_t hash_of(std::string_view text) { return std::hash<std::string_view>{}(text); }

/// Finds the rows of a table, which is kept elsewhere, by the hashes of their keys. A vocabulary is
/// indexed at every start, and this flat array fills several times faster than a node-based map.
class HashIndex {
 public:
  explicit HashIndex(std::size_t rows = 0) : slots_(std::bit_ceil(rows + rows / 2 + 1)) {}

  /// At most as often as the constructor was told. Does nothing if `matches` accepts an earlier
  /// row, so that a key that is repeated does not lengthen every search.
  template <typename Predicate>
  void insert(std::size_t hash, int row, Predicate matches) {
    Slot& slot = slots_[place_of(hash, matches)];
    if (slot.row == vacant) slot = {check_of(hash), row};
  }

  /// The row with this hash that `matches` accepts.
  template <typename Predicate>
  std::optional<int> find(std::size_t hash, Predicate matches) const {
    const int row = slots_[place_of(hash, matches)].row;
    return row == vacant ? std::nullopt : std::optional(row);
  }

 private:
  static constexpr int vacant = -1;

  struct Slot {
    unsigned check = 0;  ///< More of the hash, which spares most visits to the table.
    int row = vacant;
  };

  static unsigned check_of(std::size_t hash) { return static_cast<unsigned>(hash >> 24); }
  std::size_t mask() const { return slots_.size() - 1; }

  /// The slot of the row that matches, or else the vacant one where it belongs.
  template <typename Predicate>
  std::size_t place_of(std::size_t hash, Predicate matches) const {
    for (std::size_t at = hash & mask();; at = (at + 1) & mask()) {
      const Slot& slot = slots_[at];
      if (slot.row == vacant || (slot.check == check_of(hash) && matches(slot.row))) return at;
    }
  }

  std::vector<Slot> slots_;
};

}  // namespace warploom::text
