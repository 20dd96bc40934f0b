#pragma once

// What an op of the table sees of its node.

#include <string_view>

#include "base/fail.h"
#include "import/torch/symbols.h"
#include "ir/rules.h"
#include "warploom/control_flow.h"
#include "warploom/ops/all.h"

namespace warploom::torch {

using ir::always_equal;
using ir::require;
using ir::sub_shape;
using ir::widened;
using ir::with_size;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// For a form of an op that is valid and that Warploom lacks.
[[noreturn]] void refuse(std::string_view what);

/// What an op may ask of the translation that it is part of.
class Context {
 public:
  virtual ~Context() = default;

  /// The outputs of a graph that runs in line, and may write its arguments.
  virtual Values run(const Body& body, const Values& arguments) = 0;
  /// The same for a branch or a loop's body, whose tensors and sizes stay inside it.
  virtual Values run_apart(const Body& body, const Values& arguments) = 0;

  virtual const Symbols& symbols() const = 0;
  /// Whether the export lets this size be negative.
  virtual bool may_be_negative(const Size& size) const = 0;
  /// Another each time.
  virtual Tensor random_key() = 0;
  /// A boolean of rank 0 that the model asserts.
  virtual void assert_that(const Tensor& condition, const std::string& message) = 0;
};

/// An argument's position, or its name in the op's schema. A file leaves out those that have their
/// defaults, so only the leading arguments without defaults go by position.
struct Key {
  Key(int position) : position(position) {}
  Key(const char* name) : name(name) {}

  int position = -1;
  std::string_view name;
};

class Call {
 public:
  Call(const Node& node, const Body& body, Values arguments, Context& context)
      : arguments(std::move(arguments)), node_(node), body_(body), context_(context) {}

  const Node& node() const { return node_; }
  const Body& body() const { return body_; }
  Context& context() const { return context_; }

  // ---- Arguments ----

  /// None if it is left out.
  const Value& operator[](Key key) const;
  bool has(Key key) const { return !(*this)[key].is_none(); }

  Tensor tensor(Key key) const;
  Tensor self() const { return tensor(0); }
  /// PyTorch lets a tensor of rank 0 stand for a vector wherever an axis is named.
  Tensor vector(Key key = 0) const;
  Tensors tensors(Key key) const;

  /// A tensor or a number in the type of the result, which is how types promote and how autocast
  /// acts. Absent if it is None.
  Tensor converted(Key key) const;
  /// The same, but integers become f64, for an op that takes only floats.
  Tensor as_float(Key key) const;
  /// As `converted`, in the working type, which is f32 for the 16-bit floats.
  Tensor operand(Key key) const;
  Tensor operand(Key key, double otherwise) const;

  Dim size(Key key, const std::optional<Dim>& otherwise = {}) const;
  Dims sizes(Key key) const;
  std::int64_t integer(Key key, std::optional<std::int64_t> otherwise = {}) const;
  /// One for each of `count` axes, as a single one stands for all.
  Shape integers(Key key, int count, std::optional<std::int64_t> otherwise = {}) const;
  double real(Key key, std::optional<double> otherwise = {}) const;
  bool flag(Key key, bool otherwise = false) const;
  std::string text(Key key, std::string_view otherwise = {}) const;

  /// Counted from the front, among `rank` axes; by default those of the first argument.
  int axis(Key key, std::optional<std::int64_t> otherwise = {}, std::optional<int> rank = {}) const;
  /// All of the first argument's, if it is None or empty.
  std::vector<int> axes(Key key) const;

  /// Writes an argument in place.
  void write(Key key, const Tensor& value) const;

  // ---- Results, as the file declares them ----

  std::size_t result_count() const { return node_.results.size(); }
  const TensorMeta& result(std::size_t index = 0) const;
  DType dtype() const { return result().dtype; }
  /// Absent if one depends on data, or is otherwise not known yet.
  std::optional<Dims> result_dims(std::size_t index = 0) const;

  Values arguments;

 private:
  [[noreturn]] void needs(Key key, std::string_view what) const;

  const Node& node_;
  const Body& body_;
  Context& context_;
};

/// An index that may count from the end.
Dim from_front(const Dim& index, const Dim& size);

/// The rows of `padded` that count.
Tensor trimmed(const Counted& padded);

/// A vector, reshaped to lie along the channels of a tensor [batch, channels, ...] of this rank.
Tensor per_channel(const Tensor& vector, int rank);

}  // namespace warploom::torch
