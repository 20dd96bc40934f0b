#include "warploom/graph.h"

#include "ir/primitives.h"
#include "ir/rules.h"

namespace warploom {

const ir::Node& Tensor::node() const {
  if (!node_) reject("a tensor that is needed here is absent");
  return *node_;
}

const TensorType& Tensor::type() const { return node().types[result_]; }

std::int64_t Tensor::size(int axis) const { return shape()[ir::resolve_axis("size", *this, axis)]; }

Tensor input(std::string name, DType dtype, Shape shape) {
  return ir::make<ir::Input>({}, std::move(name), TensorType{dtype, std::move(shape)}, false);
}

Tensor state(std::string name, DType dtype, Shape shape) {
  return ir::make<ir::Input>({}, std::move(name), TensorType{dtype, std::move(shape)}, true);
}

Tensor constant(Array value, std::string name) {
  Tensor stored = ir::make<ir::Constant>({}, std::move(value), std::move(name));
  if (!is_quantised(stored.dtype())) return stored;
  return ir::make<ir::Elementwise>({stored}, ir::ScalarOp::cast, DType::f32);
}

Graph& Graph::output(std::string name, Tensor value) {
  if (name.empty()) reject("an output needs a name");
  if (!value) reject("output '{}' is an absent tensor", name);
  outputs_.push_back({std::move(name), std::move(value)});
  return *this;
}

Graph& Graph::update(Tensor written_state) {
  if (!ir::is_state_version(written_state)) {
    reject("update: needs the result of a cache_write or a scan's state, not of {}",
           written_state.node().op->name());
  }
  updates_.push_back(std::move(written_state));
  return *this;
}

Graph& Graph::declare(Tensor input_or_state) {
  if (ir::op_of<ir::Input>(input_or_state) == nullptr) {
    reject("declare: needs an input or a state, not a {}", input_or_state.node().op->name());
  }
  declared_.push_back(std::move(input_or_state));
  return *this;
}

}  // namespace warploom
