#pragma once

// Python's pickle format, read as data. What a pickle asks to import or call is recorded by name,
// and nothing is ever looked up or run.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace warploom::formats {

struct Pickled {
  enum class Kind : std::uint8_t {
    other,       ///< None, a float, or an integer of more than 64 bits.
    integer,     ///< Also a boolean.
    text,        ///< Also bytes.
    sequence,    ///< A tuple, list or set.
    dict,        ///< Its `entries`.
    global,      ///< `text` is the name in `module`.
    call,        ///< `items` are the callee and the tuple of its arguments.
    persistent,  ///< `items` has the id of an object that is stored outside the pickle.
  };

  Kind kind = Kind::other;
  std::int64_t integer = 0;
  std::string_view text, module;
  std::vector<const Pickled*> items;
  std::vector<const Pickled*> entries;  ///< Keys and values take turns. A call may have some too.
  const Pickled* state = nullptr;       ///< The attributes of a call's result.
};

/// Owns the objects, which may form cycles, and refer to the bytes that they were read from.
class Unpickler {
 public:
  explicit Unpickler(std::string origin) : origin_(std::move(origin)) {}

  /// Removes one pickle of protocol 2 to 5 from the start of `bytes`.
  const Pickled& load(std::string_view& bytes);

  /// All that the pickles so far have made.
  const std::deque<Pickled>& objects() const { return objects_; }

 private:
  class Machine;
  std::string origin_;
  std::deque<Pickled> objects_;
};

}  // namespace warploom::formats
