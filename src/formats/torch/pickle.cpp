#include "formats/torch/pickle.h"

#include <map>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::formats {
namespace {

using Kind = Pickled::Kind;

/// Each makes at most one object. A tensor takes about 30.
constexpr std::size_t max_opcodes = 1 << 22;

// The names are those of Python's pickletools.
// clang-format off
enum class Opcode : std::uint8_t {
  mark = '(', stop = '.', pop = '0', pop_mark = '1', dup = '2', binbytes = 'B',
  short_binbytes = 'C', binfloat = 'G', binint = 'J', binint1 = 'K', binint2 = 'M', none = 'N',
  binpersid = 'Q', reduce = 'R', binstring = 'T', short_binstring = 'U', binunicode = 'X',
  empty_list = ']', append = 'a', build = 'b', global = 'c', appends = 'e', binget = 'h',
  long_binget = 'j', binput = 'q', long_binput = 'r', setitem = 's', tuple = 't', setitems = 'u',
  empty_tuple = ')', empty_dict = '}',
  proto = 0x80, newobj, tuple1 = 0x85, tuple2, tuple3, newtrue, newfalse, long1, long4,
  short_binunicode, binunicode8, binbytes8, empty_set, additems, frozenset, newobj_ex, stack_global,
  memoize, frame, bytearray8,
};
// clang-format on

}  // namespace

class Unpickler::Machine {
 public:
  Machine(Unpickler& owner, std::string_view& bytes) : owner_(owner), rest_(bytes) {}

  const Pickled& run() {
    for (std::size_t count = 0; count < max_opcodes; ++count) {
      const auto opcode = static_cast<Opcode>(number(1));
      if (opcode == Opcode::stop) return top();
      step(opcode);
    }
    fail(ErrorKind::unsupported, "{} has a pickle of more than {} opcodes, which is the limit",
         owner_.origin_, max_opcodes);
  }

 private:
  using Items = std::vector<const Pickled*>;

  [[noreturn]] void damaged(std::string_view cause) const {
    fail(ErrorKind::bad_data, "{} is damaged: its pickle {}", owner_.origin_, cause);
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) {
      fail(ErrorKind::bad_data,
           "{} is incomplete: its pickle ends early; delete it and download it again",
           owner_.origin_);
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint64_t number(std::size_t bytes) { return little_endian(take(bytes)); }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  void push(Pickled object) { stack_.push_back(&owner_.objects_.emplace_back(std::move(object))); }

  void push_text(std::size_t length_bytes) {
    push({.kind = Kind::text, .text = take(number(length_bytes))});
  }

  void push_signed(std::uint64_t length) {
    const std::string_view bytes = take(length);
    if (length > 8) return push({});
    const auto unused = static_cast<int>(64 - 8 * length) % 64;
    push({Kind::integer, static_cast<std::int64_t>(little_endian(bytes) << unused) >> unused});
  }

  Pickled& top() {
    if (stack_.empty()) damaged("takes from an empty stack");
    return *stack_.back();
  }

  Items pop_last(std::size_t count) {
    if (count > stack_.size()) damaged("takes from an empty stack");
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) damaged("lacks a mark");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_last(count);
  }

  void extend(const Items& items) {
    Pickled& list = top();
    if (list.kind != Kind::sequence) return;  // An object of a class that is not read.
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void set_items(const Items& entries) {
    if (entries.size() % 2 != 0) damaged("has a key without a value");
    Pickled& dict = top();
    dict.entries.insert(dict.entries.end(), entries.begin(), entries.end());
  }

  void recall(std::uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) damaged("refers to an object that it has not made");
    stack_.push_back(found->second);
  }

  void remember(std::uint64_t key) { memo_[key] = &top(); }

  void step(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case proto: take(1); return;
      case frame: take(8); return;
      case mark: return marks_.push_back(stack_.size());
      case pop: pop_last(1); return;
      case pop_mark: pop_to_mark(); return;
      case dup: return stack_.push_back(&top());

      case binfloat: take(8); [[fallthrough]];
      case none: return push({});
      case newtrue: return push({Kind::integer, 1});
      case newfalse: return push({Kind::integer, 0});
      case binint1: return push({Kind::integer, static_cast<std::int64_t>(number(1))});
      case binint2: return push({Kind::integer, static_cast<std::int64_t>(number(2))});
      case binint: return push_signed(4);
      case long1: return push_signed(number(1));
      case long4: return push_signed(number(4));
      case short_binbytes:
      case short_binstring:
      case short_binunicode: return push_text(1);
      case binbytes:
      case binstring:
      case binunicode: return push_text(4);
      case binbytes8:
      case bytearray8:
      case binunicode8: return push_text(8);

      case empty_list:
      case empty_set:
      case empty_tuple: return push({Kind::sequence});
      case frozenset:
      case tuple: return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case tuple1: return push({.kind = Kind::sequence, .items = pop_last(1)});
      case tuple2: return push({.kind = Kind::sequence, .items = pop_last(2)});
      case tuple3: return push({.kind = Kind::sequence, .items = pop_last(3)});
      case append: return extend(pop_last(1));
      case additems:
      case appends: return extend(pop_to_mark());
      case empty_dict: return push({Kind::dict});
      case setitem: return set_items(pop_last(2));
      case setitems: return set_items(pop_to_mark());

      case global: {
        const std::string_view module = line();
        return push({.kind = Kind::global, .text = line(), .module = module});
      }
      case stack_global: {
        const Items names = pop_last(2);
        return push({.kind = Kind::global, .text = names[1]->text, .module = names[0]->text});
      }
      case newobj_ex: pop_last(1); [[fallthrough]];
      case newobj:
      case reduce: return push({.kind = Kind::call, .items = pop_last(2)});
      case build: {
        const Pickled* state = pop_last(1)[0];
        top().state = state;
        return;
      }
      case binpersid: return push({.kind = Kind::persistent, .items = pop_last(1)});

      case binget: return recall(number(1));
      case long_binget: return recall(number(4));
      case binput: return remember(number(1));
      case long_binput: return remember(number(4));
      case memoize: return remember(memo_.size());
      default:
        damaged(fmt::format("has the opcode {:#04x}, which PyTorch does not write",
                            static_cast<int>(opcode)));
    }
  }

  Unpickler& owner_;
  std::string_view& rest_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Pickled*> memo_;
};

const Pickled& Unpickler::load(std::string_view& bytes) { return Machine(*this, bytes).run(); }

}  // namespace warploom::formats
