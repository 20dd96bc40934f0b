#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/guards.h"
#include "warploom/graph.h"

namespace warploom::ir {

/// A node's inputs. An optional one that was left out is an absent tensor.
using Inputs = std::span<const Tensor>;
using Types = std::vector<TensorSpec>;

/// What a node does: its attributes and its type rule. Immutable.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  virtual std::string attributes() const { return {}; }

  /// Two ops of one name compute the same function if their identities are equal.
  virtual std::string identity() const { return attributes(); }

  /// The dims among its attributes that its results' shapes do not show.
  virtual Dims sizes() const { return {}; }

  /// The op with numbers for the named sizes among its attributes; null if it has none.
  virtual std::shared_ptr<const Op> at(SizeEvaluator& /*sizes*/) const { return nullptr; }

  /// The types of the results. Throws, naming the broken rule, if the inputs do not fit.
  virtual Types infer(Inputs inputs) const = 0;
};

/// An op of HIR that is defined by simpler ones. The definition is its lowering, its fallback on
/// backends with no kernel for it, and its test oracle.
class Composite : public Op {
 public:
  virtual std::vector<Tensor> decompose(Inputs inputs) const = 0;
};

/// The one node type of HIR and MIR.
struct Node {
  Node(std::shared_ptr<const Op> op, std::vector<Tensor> inputs);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  /// The op, if it is a T.
  template <typename T>
  const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }

  /// Another result of the node that made `x`.
  static Tensor sibling(const Tensor& x, int result) { return Tensor(x.node_, result); }

  /// Whether none of its own sizes is named.
  bool has_fixed_sizes() const;

  std::shared_ptr<const Op> op;
  std::vector<Tensor> inputs;
  Types types;
  std::uint64_t serial = next_serial();      ///< Greater than that of every node made before it.
  std::shared_ptr<const std::string> label;  ///< That of the NameScope it was made in, if any.

  static std::uint64_t next_serial();

 private:
  friend class warploom::Tensor;

  // Made on first use, for Tensor::type to refer to.
  mutable std::once_flag converted_;
  mutable std::vector<TensorType> fixed_types_;
};

/// Sets the label of the nodes that this thread makes from now on, and returns the one before.
std::shared_ptr<const std::string> exchange_label(std::shared_ptr<const std::string> label);

/// The results of a new node.
std::vector<Tensor> make_results(std::shared_ptr<const Op> op, std::vector<Tensor> inputs);

/// A new node with one result, whose op is a T made from `attributes`.
template <typename T, typename... Attributes>
Tensor make(std::vector<Tensor> inputs, Attributes&&... attributes) {
  return make_results(std::make_shared<T>(std::forward<Attributes>(attributes)...),
                      std::move(inputs))[0];
}

/// The op that made `x` applied to other inputs.
Tensor with_inputs(const Tensor& x, std::vector<Tensor> inputs);

/// The op that made `x`, if it is a T.
template <typename T>
const T* op_of(const Tensor& x) {
  return x.node().as<T>();
}

inline const Tensor& input_of(const Tensor& x, int index = 0) { return x.node().inputs[index]; }

/// Whether `x` has no elements. With no example sizes, whether it has none at any size.
bool is_empty(const Tensor& x);

/// Whether two handles refer to one value, or are both absent.
bool same(const Tensor& a, const Tensor& b);

}  // namespace warploom::ir
