#pragma once

// What the translation of an op works with.

#include <algorithm>
#include <functional>
#include <string_view>

#include "import/onnx/folding.h"
#include "import/onnx/model.h"
#include "import/onnx/size_folding.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom::onnx {

using ir::require;
using ir::sub_shape;
using ir::widened;
using ir::with_size;
using Integers = std::vector<std::int64_t>;

/// A value in an ONNX graph. Sequences and optionals exist only during import: an optional is its
/// element, or else `Value()`.
struct Value {
  Value() = default;
  Value(Tensor x) : tensor(std::move(x)) {}

  Tensor tensor;
  std::shared_ptr<const std::vector<Value>> sequence;  ///< Null for a tensor.
};
using Values = std::vector<Value>;

/// One node, with its inputs.
struct Call {
  // ---- Inputs ----

  bool has(std::size_t index) const;
  const Value& value(std::size_t index) const;

  const Tensor& operator[](std::size_t index) const;
  Tensor optional(std::size_t index) const { return has(index) ? (*this)[index] : Tensor(); }

  /// The elements of an input that decides a shape, with named sizes where those decide them.
  Dims known_dims(std::size_t index) const;
  Dim known_dim(std::size_t index) const;

  /// The same as numbers, so the import holds only for these.
  Array known(std::size_t index) const;
  Integers known_integers(std::size_t index) const;
  std::vector<float> known_floats(std::size_t index) const;
  std::int64_t known_integer(std::size_t index) const;

  /// The size that a count of results holds.
  Dim size_from(const Tensor& count) const;

  bool wants_output(std::size_t index) const {
    return index < node.outputs.size() && !node.outputs[index].empty();
  }

  // ---- Attributes ----

  bool has(std::string_view name) const { return node.attributes.contains(name); }
  const Attribute& attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double number(std::string_view name, double fallback) const;
  DType dtype(std::string_view name) const;

  /// A string that must be one of `words`; the first is the default.
  std::string_view choice(std::string_view name, const std::vector<std::string_view>& words) const;

  /// The same, as the enumerator that has the word's place.
  template <typename Enum>
  Enum named(std::string_view name, const std::vector<std::string_view>& words) const {
    return static_cast<Enum>(std::ranges::find(words, choice(name, words)) - words.begin());
  }

  /// The attribute "axis", counted from the front.
  int axis(int rank, std::optional<std::int64_t> fallback) const;

  /// `count` sizes, each from `least` to max_size; by default, all `least`.
  Integers sizes(std::string_view name, std::size_t count, std::int64_t least) const;

  /// A list that is an attribute in old opsets, and an input in later ones. Empty if absent.
  Dims dims(std::string_view name, std::size_t index) const;
  Integers list(std::string_view name, std::size_t index) const {
    return dims(name, index).numbers();
  }

  const Node& node;
  std::int64_t opset;
  Values inputs;
  Folder& folder;
  SizeFolder& size_folder;
  PackedWeights& packed_weights;

  /// Translates a graph among the node's attributes, with these values for its inputs.
  std::function<Values(const Body&, const Values&)> translate;
};

/// Bounds the sizes that a file gives, so that their sums and products cannot overflow.
constexpr std::int64_t max_size = std::int64_t{1} << 30;

/// Bounds the tables of places that are made during import.
constexpr std::int64_t max_table = 1 << 24;

/// Bounds the lists of sizes or axes that an op is given.
constexpr std::int64_t max_list = 1 << 16;

/// Bounds the nodes of an op that is written out in a loop.
constexpr std::int64_t max_unrolled_steps = 1 << 12;

/// Counted from the front. Each may appear once.
std::vector<int> resolve_axes(const Integers& axes, int rank);

/// A constant of rank 1.
template <typename T>
Tensor table(const std::vector<T>& values) {
  return constant(Array({std::ssize(values)}, values));
}

/// A tensor of rank 1, reshaped to lie along one axis of a tensor of rank `rank`.
Tensor along(const Tensor& x, int axis, int rank);

/// For what GraphModel::specialise cannot import.
[[noreturn]] void refuse_data(std::string_view what);

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> what, Args&&... args) {
  fail(ErrorKind::unsupported, "{} is not supported",
       fmt::format(what, std::forward<Args>(args)...));
}

}  // namespace warploom::onnx
