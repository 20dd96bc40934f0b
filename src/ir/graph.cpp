#include "warploom/graph.h"

#include "ir/primitives.h"
#include "ir/rules.h"

namespace warploom {

const ir::Node& Tensor::node() const {
  if (!node_) reject("a tensor that is needed here is absent");
  return *node_;
}

const TensorSpec& Tensor::spec() const { return node().types[result_]; }

const Dim& Tensor::dim(int axis) const { return dims()[ir::resolve_axis("size", *this, axis)]; }

std::int64_t Tensor::size(int axis) const { return dim(axis); }

const TensorType& Tensor::type() const {
  if (!dims().are_numbers()) {
    if (ir::ExampleSizes* examples = ir::ExampleSizes::current()) return examples->pin(spec());
    reject("the shape {} has named sizes, so it has dims() and no shape()", to_string(dims()));
  }
  std::call_once(node_->converted_, [&] {
    for (const TensorSpec& each : node_->types) {
      node_->fixed_types_.push_back(each.shape.are_numbers() ? each.type() : TensorType());
    }
  });
  return node_->fixed_types_[result_];
}

Tensor input(std::string name, DType dtype, Dims shape) {
  return ir::make<ir::Input>({}, std::move(name), TensorSpec{dtype, std::move(shape)}, false);
}

Tensor state(std::string name, DType dtype, Dims shape) {
  return ir::make<ir::Input>({}, std::move(name), TensorSpec{dtype, std::move(shape)}, true);
}

Tensor constant(Array value, std::string name) {
  Tensor stored = ir::make<ir::Constant>({}, std::move(value), std::move(name));
  if (!is_quantised(stored.dtype())) return stored;
  return ir::make<ir::Elementwise>({stored}, ir::ScalarOp::cast, DType::f32);
}

NameScope::NameScope(std::string name)
    : outer_(ir::exchange_label(std::make_shared<std::string>(std::move(name)))) {}

NameScope::NameScope(const Tensor& x) : outer_(ir::exchange_label(x.node().label)) {}

NameScope::~NameScope() { ir::exchange_label(std::move(outer_)); }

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
