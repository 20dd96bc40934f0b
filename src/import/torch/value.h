#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "warploom/graph.h"

namespace warploom::torch {

class Alias;
struct Body;
struct Value;
using Values = std::vector<Value>;

struct Fraction {
  Dim top, bottom = 1;
};

/// A Python float that is not known until the graph runs.
struct LateReal {
  Tensor wide;    ///< In f64, as Python computes it.
  Tensor narrow;  ///< The same steps in f32, which a GPU can take without the host.
  /// If it is a ratio of sizes, so that rounding it gives a size with nothing to read back.
  std::optional<Fraction> ratio;
};

/// An argument or a result of a node. A file's arguments name the results of other nodes by
/// references, which are replaced before an op sees them.
struct Value {
  enum class Kind { none, tensor, integer, boolean, real, text, list, graph, reference };

  Value() = default;
  /// None, if it is absent.
  Value(Tensor x) : kind(x ? Kind::tensor : Kind::none), tensor(std::move(x)) {}

  static Value of_integer(Dim number);
  /// `truth` is 0 or 1.
  static Value of_boolean(Dim truth);
  static Value of_real(double number);
  static Value of_real(LateReal number);

  bool is_none() const { return kind == Kind::none; }
  bool is_whole() const { return kind == Kind::integer || kind == Kind::boolean; }
  bool is_number() const { return is_whole() || kind == Kind::real; }

  /// Absent unless it is a number that is known now.
  std::optional<double> known() const;

  /// A tensor or a number, in that type. A number has rank 0.
  Tensor as(DType dtype) const;
  /// A number is i64, boolean or f64.
  DType dtype() const;

  Kind kind = Kind::none;
  Tensor tensor;                 ///< If it is complex, a last axis holds the two parts.
  std::shared_ptr<Alias> alias;  ///< The memory that the tensor is in.
  bool is_complex = false;
  Dim integer;
  double real = 0;
  std::shared_ptr<const LateReal> late;  ///< In place of `real`.
  std::string text;                      ///< For a reference, the name.
  Values items;
  std::shared_ptr<const Body> graph;
};

/// PyTorch's result_type: numbers yield to tensors of rank 0, and those to other tensors, unless
/// they are of a higher kind among booleans, integers and floats.
DType common_type(const Values& operands);

/// The type in which PyTorch computes a result of this type.
DType working_type(DType result);

}  // namespace warploom::torch
