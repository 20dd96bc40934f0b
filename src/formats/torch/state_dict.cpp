#include "formats/torch/state_dict.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/utf8.h"
#include "formats/limits.h"

namespace warploom::formats {
namespace {

using Kind = Pickled::Kind;
using Items = std::vector<const Pickled*>;

constexpr std::size_t max_depth = 64, max_name_bytes = 1024;

/// An object may be held in many places, so the size of the pickle does not bound this.
constexpr std::size_t max_visits = 1 << 23;

struct TorchType {
  std::string_view storage_class, dtype, name;
  std::size_t bytes;
};

constexpr auto torch_types = std::to_array<TorchType>({
    {"DoubleStorage", "float64", "F64", 8},
    {"FloatStorage", "float32", "F32", 4},
    {"HalfStorage", "float16", "F16", 2},
    {"BFloat16Storage", "bfloat16", "BF16", 2},
    {"LongStorage", "int64", "I64", 8},
    {"IntStorage", "int32", "I32", 4},
    {"ShortStorage", "int16", "I16", 2},
    {"CharStorage", "int8", "I8", 1},
    {"ByteStorage", "uint8", "U8", 1},
    {"UntypedStorage", "uint8", "U8", 1},
    {"BoolStorage", "bool", "BOOL", 1},
    {"ComplexFloatStorage", "complex64", "C64", 8},
    {"ComplexDoubleStorage", "complex128", "C128", 16},
    {"QInt8Storage", "qint8", "qint8", 1},
    {"QUInt8Storage", "quint8", "quint8", 1},
    {"QInt32Storage", "qint32", "qint32", 4},
    {"-", "uint16", "U16", 2},
    {"-", "uint32", "U32", 4},
    {"-", "uint64", "U64", 8},
    {"-", "float8_e4m3fn", "F8_E4M3", 1},
});

std::string shown(std::string_view name) { return repair_utf8(name.substr(0, 64)); }

/// The name of the function of PyTorch's that makes `object`; empty for any other object.
std::string_view rebuilder_of(const Pickled& object) {
  if (object.kind != Kind::call) return {};
  const Pickled& callee = *object.items[0];
  const bool is_torch = callee.module == "torch._utils" || callee.module == "torch._tensor";
  return is_torch && callee.text.starts_with("_rebuild_") ? callee.text : "";
}

class Finder {
 public:
  explicit Finder(const std::string& origin) : origin_(origin) {}

  void visit(const Pickled& object, const std::string& name) {
    if (++visits_ > max_visits || tensors.size() >= max_entries) {
      fail(ErrorKind::unsupported, "{} has more than {} tensors or {} objects, which is the limit",
           origin_, max_entries, max_visits);
    }
    if (object.items.empty() && object.entries.empty()) return;
    if (std::ranges::count(path_, &object) > 0) return;  // A part refers back to its whole.
    if (path_.size() == max_depth || name.size() > max_name_bytes) {
      fail(ErrorKind::unsupported, "{} nests more than {} levels, or has a name of over {} bytes",
           origin_, max_depth, max_name_bytes);
    }
    path_.push_back(&object);
    if (const std::string_view rebuilder = rebuilder_of(object); !rebuilder.empty()) {
      add_tensor(rebuilder, object.items[1]->items, name);
    } else {
      visit_parts(object, name);
    }
    path_.pop_back();
  }

  std::vector<TorchTensor> tensors;

 private:
  void visit_parts(const Pickled& object, const std::string& name) {
    for (std::size_t i = 0; object.kind == Kind::sequence && i < object.items.size(); ++i) {
      visit_member({Kind::integer, static_cast<std::int64_t>(i)}, *object.items[i], name);
    }
    for (std::size_t i = 0; i < object.entries.size(); i += 2) {
      visit_member(*object.entries[i], *object.entries[i + 1], name);
    }
    if (object.kind != Kind::call) return;
    if (object.state != nullptr) visit(*object.state, name);
    // Python 2 gives an OrderedDict its pairs as an argument.
    const Items& arguments = object.items[1]->items;
    if (object.items[0]->text != "OrderedDict" || arguments.empty()) return;
    visits_ += arguments[0]->items.size();
    for (const Pickled* pair : arguments[0]->items) {
      if (pair->items.size() == 2) visit_member(*pair->items[0], *pair->items[1], name);
    }
  }

  void visit_member(const Pickled& key, const Pickled& value, const std::string& scope) {
    const std::string part = key.kind == Kind::integer
                                 ? std::to_string(key.integer)
                                 : repair_utf8(key.text.substr(0, max_name_bytes + 1));
    // A whole module keeps these in dicts, which the names of its state dict do not show.
    if (part == "_modules" || part == "_parameters" || part == "_buffers") {
      return visit(value, scope);
    }
    const bool is_in_wrapper = scope.empty() && path_.back()->kind == Kind::dict &&
                               path_.size() == 1 && rebuilder_of(value).empty();
    if (is_in_wrapper && part.starts_with("optimizer")) return;
    if (is_in_wrapper && !has_unwrapped_ && is_model_key(part)) {
      const std::size_t before = tensors.size();
      visit(value, scope);
      has_unwrapped_ = tensors.size() > before;
      std::ranges::rotate(tensors, tensors.begin() + static_cast<std::ptrdiff_t>(before));
      return;
    }
    visit(value, scope.empty() ? part : scope + "." + part);
  }

  static bool is_model_key(std::string_view key) {
    return key == "state_dict" || key == "model_state_dict" || key == "model" || key == "module";
  }

  [[noreturn]] void damaged(const std::string& name) const {
    fail(ErrorKind::bad_data, "{} is damaged: the record of the tensor \"{}\" is malformed",
         origin_, name);
  }

  std::int64_t count_in(const Pickled& object, const std::string& name) const {
    if (object.kind != Kind::integer || object.integer < 0) damaged(name);
    return object.integer;
  }

  Shape counts_in(const Pickled& object, const std::string& name) const {
    if (object.kind != Kind::sequence || object.items.size() > max_rank) damaged(name);
    Shape counts;
    for (const Pickled* item : object.items) counts.push_back(count_in(*item, name));
    return counts;
  }

  void add_tensor(std::string_view rebuilder, const Items& arguments, const std::string& name) {
    if (arguments.empty()) damaged(name);
    if (rebuilder.starts_with("_rebuild_parameter")) return visit(*arguments[0], name);
    // A subclass, or a tensor with attributes, wraps the call that makes the plain one.
    if (rebuilder.starts_with("_rebuild_from_type") && arguments.size() >= 3) {
      return visit({.kind = Kind::call, .items = {arguments[0], arguments[2]}}, name);
    }
    TorchTensor& tensor = tensors.emplace_back(TorchTensor{name.empty() ? "tensor" : name});
    const bool has_dtype = rebuilder == "_rebuild_tensor_v3";
    if (rebuilder != "_rebuild_tensor" && rebuilder != "_rebuild_tensor_v2" && !has_dtype) {
      tensor.type = "PyTorch's " + shown(rebuilder.substr(std::string_view("_rebuild_").size()));
      return;
    }
    const std::size_t flags = has_dtype ? 7 : 6;
    tensor.storage = storage_of(*arguments[0]);
    if (!tensor.storage || arguments.size() < (has_dtype ? flags : 4)) damaged(name);
    tensor.type = tensor.storage->type;
    if (has_dtype) {
      const auto* known = std::ranges::find(torch_types, arguments[6]->text, &TorchType::dtype);
      tensor.type =
          known != torch_types.end() ? std::string(known->name) : shown(arguments[6]->text);
    }
    if (arguments.size() > flags && !arguments[flags]->entries.empty()) {
      tensor.type = "a negated or conjugated view";
    }
    tensor.offset = count_in(*arguments[1], name);
    tensor.shape = counts_in(*arguments[2], name);
    tensor.strides = counts_in(*arguments[3], name);
    if (tensor.shape.size() != tensor.strides.size()) damaged(name);
  }

  const std::string& origin_;
  Items path_;
  std::size_t visits_ = 0;
  bool has_unwrapped_ = false;
};

}  // namespace

// The id is ("storage", class, key, device, size), and in a legacy file the part that it is a view
// of, which has been None since PyTorch 0.4.
std::optional<TorchStorage> storage_of(const Pickled& object) {
  if (object.kind != Kind::persistent) return std::nullopt;
  const Items& id = object.items[0]->items;
  if (id.size() < 5 || id[0]->text != "storage" || (id.size() > 5 && !id[5]->items.empty())) {
    return std::nullopt;
  }
  const auto* known = std::ranges::find(torch_types, id[1]->text, &TorchType::storage_class);
  if (known == torch_types.end()) return TorchStorage{id[2]->text, 0, shown(id[1]->text)};
  return TorchStorage{id[2]->text, known->bytes, std::string(known->name)};
}

std::vector<TorchTensor> find_tensors(const Pickled& root, const std::string& origin) {
  Finder finder(origin);
  finder.visit(root, "");
  return std::move(finder.tensors);
}

}  // namespace warploom::formats
