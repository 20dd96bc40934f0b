#pragma once

// The table from PyTorch's ops to the op library. Each family is a file in ops/.

#include <functional>

#include "import/torch/call.h"

namespace warploom::torch {

/// Whether the results of an op are in the memory of its first argument.
enum class Sharing {
  none,
  view,
  view_if_possible,  ///< As with reshape, the strides decide.
  same_if_possible,  ///< As with `to`, it may give the argument itself.
  storage,           ///< It addresses the argument's whole memory, and is given that in its place.
};

/// A row of the table. Results are converted to the types that the file declares. One that is left
/// absent is an error only if the model uses it.
struct Operator {
  /// `targets` are separated by spaces.
  Operator(std::string_view targets, Tensor (*op)(const Call&), Sharing sharing = Sharing::none);
  Operator(std::string_view targets, Tensors (*op)(const Call&), Sharing sharing = Sharing::none);
  Operator(std::string_view targets, Values (*op)(const Call&));

  // These take the leading arguments in the working type.
  Operator(std::string_view targets, Tensor (*op)(const Tensor&));
  Operator(std::string_view targets, Tensor (*op)(const Tensor&, const Tensor&));
  Operator(std::string_view targets, Tensor (*op)(const Operand&, const Operand&));

  std::string_view targets;
  std::function<Values(const Call&)> run;
  Sharing sharing = Sharing::none;
};

using Operators = std::vector<Operator>;

/// A row, and how a target differs from it.
struct Match {
  const Operator* op = nullptr;
  bool is_in_place = false;  ///< Such as add_.Tensor.
  bool is_copy = false;      ///< Such as slice_copy.Tensor.
  bool is_by_parts = false;  ///< It is applied to the real and the imaginary parts in turn.
};

/// Has no row if the table lacks the target.
Match find_operator(std::string_view target, bool on_complex = false);

/// Whether a node takes or gives complex values.
bool is_complex(const Node& node, const Body& body);

/// The targets of the rows, without the forms that follow from them.
std::vector<std::string> operator_targets();

/// The ops and types of a program that cannot be imported.
std::vector<std::string> list_lacking(const Program& program);

/// Of what an op such as `zeros` or `rand_like` makes.
inline Dims created_dims(const Call& c) {
  return c.has("size") ? c.sizes("size") : c.self().dims();
}

Operators activation_operators();
Operators attention_operators();
Operators control_operators();
Operators convolution_operators();
Operators creation_operators();
Operators elementwise_operators();
Operators gradient_operators();
Operators indexing_operators();
Operators layout_operators();
Operators loss_operators();
Operators norm_operators();
Operators number_operators();
Operators pooling_operators();
Operators product_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resampling_operators();
Operators sorting_operators();
Operators view_operators();

/// The rows for nodes that take or give complex values.
Operators complex_operators();
/// The targets that treat the two parts of a complex tensor alike and apart.
std::string_view targets_by_parts();
Values run_by_parts(const Operator& op, const Call& call);

}  // namespace warploom::torch
