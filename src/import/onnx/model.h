#pragma once

// What an ONNX file holds, free of protobuf's types.

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "import/model_file.h"
#include "import/onnx/block_weights.h"

namespace warploom::onnx {

struct Body;

/// A single number or string is a list of one.
struct Attribute {
  std::vector<std::int64_t> integers;
  std::vector<float> floats;
  std::vector<std::string> strings;
  std::optional<Array> array;
  std::int64_t array_type = 0;  ///< ONNX's number, which tells int4 from the i8 that holds it.
  std::shared_ptr<const Body> body;
  std::string reference;  ///< In a function: the caller's attribute that gives the value.
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string name;
  std::string op;  ///< With its domain in front, unless that is the standard one.
  std::vector<std::string> inputs, outputs;  ///< One that is left out has no name.
  Attributes attributes;
};

/// The model's graph, or a branch or a loop's body in it.
struct Body {
  std::vector<std::string> inputs;
  std::map<std::string, Array> initialisers;
  std::vector<Node> nodes;
  std::vector<std::string> outputs;
};

struct Model final : imports::ModelFile {
  imports::Inventory inventory() const override;
  std::string lacking() const override;
  bool has_weight(const std::string& name) const override {
    return body.initialisers.contains(name);
  }
  std::shared_ptr<const ModelFile> with_outputs(
      const std::vector<std::string>& names) const override;
  imports::Trace trace(const NamedArrays& given,
                       const imports::TraceOptions* options) const override;

  std::int64_t opset = 0;
  Body body;
  std::set<std::string> unsupported_types;
  std::shared_ptr<PackedWeights> packed_weights = std::make_shared<PackedWeights>();
};

/// The type that stands for one of ONNX's, by its number. A byte holds an integer of 2 or 4 bits.
std::optional<DType> dtype_for(std::int64_t element_type);

/// 2 or 4 for the integer types that are narrower than a byte, and otherwise 0.
int narrow_bits(std::int64_t element_type);

/// Such as "uint16".
std::string element_type_name(std::int64_t element_type);

/// The model's graph, and every branch and loop body in it.
std::vector<const Body*> bodies_of(const Model& model);

}  // namespace warploom::onnx
