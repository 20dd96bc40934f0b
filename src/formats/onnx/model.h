#pragma once

// What an ONNX file holds, free of protobuf's types.

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "warploom/onnx.h"

namespace warploom::onnx {

struct Body;

/// A single number or string is a list of one.
struct Attribute {
  std::vector<std::int64_t> integers;
  std::vector<float> floats;
  std::vector<std::string> strings;
  std::optional<Array> array;
  std::shared_ptr<const Body> body;
};

struct Node {
  std::string name;
  std::string op;  ///< With its domain in front, unless that is the standard one.
  std::vector<std::string> inputs, outputs;  ///< One that is left out has no name.
  std::map<std::string, Attribute, std::less<>> attributes;
};

/// The model's graph, or a branch in it.
struct Body {
  std::map<std::string, Array> initialisers;
  std::vector<Node> nodes;
  std::vector<std::string> outputs;
};

struct Model {
  std::string origin;
  std::int64_t opset = 0;
  std::vector<OnnxPort> inputs, outputs;
  Body body;
  std::set<std::string> unsupported_types;
};

/// The type that stands for one of ONNX's, by its number.
std::optional<DType> dtype_for(std::int64_t element_type);

/// Such as "uint16".
std::string element_type_name(std::int64_t element_type);

}  // namespace warploom::onnx
