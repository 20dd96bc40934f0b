#pragma once

// The ops of ONNX, in families. Each family is a file in ops/.

#include "import/onnx/call.h"

namespace warploom::onnx {

struct Operator {
  using One = Tensor (*)(const Call&);
  using Several = Values (*)(const Call&);

  Operator(std::string_view name, One translate, std::string_view attributes = {})
      : name(name), one(translate), attributes(attributes) {}
  Operator(std::string_view name, Several translate, std::string_view attributes = {})
      : name(name), several(translate), attributes(attributes) {}

  Values operator()(const Call& call) const {
    return one != nullptr ? Values{one(call)} : several(call);
  }

  std::string_view name;
  One one = nullptr;
  Several several = nullptr;

  /// Separated by spaces. A node with any other is refused, since it may mean something else.
  std::string_view attributes;
};
using Operators = std::vector<Operator>;

struct Entry {
  Operator op;
  bool takes_containers;  ///< Sequences and optionals.
};

/// Null for an op that is not supported.
const Entry* find_operator(std::string_view name);

Operators elementwise_operators();
Operators source_operators();
Operators layout_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators norm_operators();
Operators matmul_operators();
Operators window_operators();
Operators resize_operators();
Operators sampling_operators();
Operators random_operators();
Operators quantised_operators();
Operators sequence_operators();
Operators container_operators();
Operators control_operators();
Operators training_operators();
Operators feature_operators();
Operators attention_operators();
Operators fused_operators();
Operators block_quantised_operators();

// ---- Shared between families ----

/// What another op makes of these inputs and attributes, in the place of `call`.
Values translate_as(std::string_view op, const Call& call, Values inputs,
                    const Attributes& attributes = {});

Value make_sequence(Values items);
const Values& items_of(const Value& sequence);

/// Tensors of one shape, joined along a new axis.
Value stacked(const Values& parts, int axis);

}  // namespace warploom::onnx
