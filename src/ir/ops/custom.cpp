#include <algorithm>

#include "ir/routine.h"
#include "ir/rules.h"

namespace warploom {
namespace {

const TensorType& type_at(std::span<const TensorType> types, int index, std::string_view role) {
  if (index < 0 || index >= std::ssize(types)) {
    reject("the custom op has {} {}s, so none has the index {}", types.size(), role, index);
  }
  return types[index];
}

/// A call outside any device, for the f64 evaluation.
class ArrayCall final : public CustomCall {
 public:
  ArrayCall(const ir::Custom& op, std::vector<Array>& operands)
      : CustomCall(op.input_types, op.output_types), operands_(operands) {}

  void parallel_for(std::int64_t count,
                    const std::function<void(std::int64_t)>& task) const override {
    for (std::int64_t index = 0; index < count; ++index) task(index);
  }

 private:
  std::byte* operand(std::size_t index) const override {
    return operands_[index].mutable_bytes().data();
  }

  std::vector<Array>& operands_;
};

}  // namespace

const TensorType& CustomCall::input_type(int index) const {
  return type_at(inputs_, index, "input");
}

const TensorType& CustomCall::output_type(int index) const {
  return type_at(outputs_, index, "output");
}

std::span<const std::byte> CustomCall::input_bytes(int index) const {
  const std::size_t bytes = input_type(index).bytes();
  return {operand(index), bytes};
}

std::span<std::byte> CustomCall::output_bytes(int index) const {
  const std::size_t bytes = output_type(index).bytes();
  return {operand(inputs_.size() + index), bytes};
}

void CustomCall::require_dtype(const TensorType& type, DType wanted) {
  if (type.dtype != wanted) {
    reject("the custom op's operand is a {}, not {} values", to_string(type), to_string(wanted));
  }
}

// Functions cannot be compared, so a custom op equals only itself.
std::string ir::Custom::identity() const {
  return fmt::format("{}", static_cast<const void*>(this));
}

ir::Types ir::Custom::infer(Inputs inputs) const {
  require(std::ranges::equal(inputs, input_types, {}, &Tensor::type), "its inputs changed type");
  require(!output_types.empty(), "needs at least one output");
  for (const TensorType& type : output_types) {
    require(!is_quantised(type.dtype), "only constants can be {}", to_string(type.dtype));
  }
  return {output_types.begin(), output_types.end()};
}

std::vector<ir::Numbers> ir::Custom::define(Inputs /*inputs*/,
                                            const std::vector<Numbers>& values) const {
  std::vector<Array> operands;
  for (const auto* types : {&input_types, &output_types}) {
    for (const TensorType& type : *types) operands.emplace_back(type.dtype, type.shape);
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::byte* data = operands[i].mutable_bytes().data();
    for (std::int64_t j = 0; j < operands[i].size(); ++j) {
      write_element(operands[i].dtype(), data, j, values[i][j]);
    }
  }
  kernel(ArrayCall(*this, operands));
  std::vector<Numbers> results;
  for (const Array& output : std::span(operands).subspan(values.size())) {
    Numbers& numbers = results.emplace_back(output.size());
    for (std::int64_t j = 0; j < output.size(); ++j) {
      numbers[j] = read_element(output.dtype(), output.bytes().data(), j);
    }
  }
  return results;
}

std::vector<Tensor> custom_op(std::string name, std::vector<Tensor> inputs,
                              std::vector<TensorType> outputs, CustomKernel kernel) {
  if (name.empty() || !kernel) reject("custom_op: needs a name and a kernel");
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) {
    if (!input) reject("{}: input {} is an absent tensor", name, types.size());
    types.push_back(input.type());
  }
  return ir::make_results(std::make_shared<ir::Custom>(std::move(name), std::move(types),
                                                       std::move(outputs), std::move(kernel)),
                          std::move(inputs));
}

}  // namespace warploom
