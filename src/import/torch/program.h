#pragma once

// A graph as torch.export describes it, free of JSON's types.

#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "import/torch/expression.h"

namespace warploom::torch {

/// A size or a stride, as the file declares it.
struct Size {
  std::shared_ptr<const Expression> formula;  ///< Null for a number.
  std::int64_t traced = 0;                    ///< The number, or its value during the export.
  /// Its value when every symbol is the same large number, by which strides are compared.
  std::int64_t typical = 0;
};

struct TensorMeta {
  DType dtype = DType::f32;  ///< Of the parts, if it is complex.
  bool is_complex = false;
  std::vector<Size> sizes, strides;
  Size offset;
  std::string device;

  /// Whether its elements are in row-major order, with no gaps.
  bool is_contiguous() const;
};

struct Argument {
  std::string name;
  Value value;
};

struct Node {
  std::string name;
  std::string target;  ///< As `canonical_target` gives it.
  std::vector<Argument> arguments;
  std::vector<std::string> results;  ///< With lists flattened. One that is None has no name.
};

/// The model's graph, or a region, a branch or a loop's body in it.
struct Body {
  Values inputs, outputs;  ///< References, or constants.
  std::vector<Node> nodes;
  std::unordered_map<std::string, TensorMeta> tensors;
  std::unordered_map<std::string, Size> integers;

  /// Null unless it names a tensor.
  const TensorMeta* meta_of(const std::string& name) const;
};

/// What the export allows a symbol to be.
struct Range {
  std::optional<std::int64_t> least, most;
};

struct Program {
  Body body;
  std::map<std::string, Range> ranges;
  std::set<std::string> unsupported;  ///< Types, layouts and kinds of argument.
};

/// An ExportedProgram, a GraphModule or a Graph, in the JSON of torch._export.serde.
Program parse_program(std::string_view text, const std::string& origin);

/// Without "torch.ops.", "aten." and ".default": "add.Tensor", "torchvision.nms", "_operator.mul".
std::string canonical_target(std::string_view target);

/// That graph, and every one inside it.
std::vector<const Body*> bodies_of(const Body& body);

/// Calls `visit` with each reference in an argument.
void for_each_reference(const Value& argument,
                        const std::function<void(const std::string&)>& visit);

}  // namespace warploom::torch
