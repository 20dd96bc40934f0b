#include "warploom/torch_graph.h"

#include "import/torch/arithmetic.h"
#include "import/torch/operators.h"
#include "import/torch/translator.h"

namespace warploom {

TorchGraph::TorchGraph(std::string_view json)
    : program_(std::make_shared<const torch::Program>(torch::parse_program(json, "the graph"))) {}

std::vector<std::string> TorchGraph::lacking() const { return torch::list_lacking(*program_); }

TorchGraph::Results TorchGraph::operator()(const std::vector<Argument>& arguments,
                                           const Tensor& random_key) const {
  const torch::Body& body = program_->body;
  torch::Values values(arguments.size());
  for (std::size_t i = 0; i < std::min(arguments.size(), body.inputs.size()); ++i) {
    if (const auto* size = std::get_if<Dim>(&arguments[i])) {
      values[i] = torch::Value::of_integer(*size);
    } else if (const auto* number = std::get_if<double>(&arguments[i])) {
      values[i] = torch::Value::of_real(*number);
    } else if (const auto* x = std::get_if<Tensor>(&arguments[i])) {
      values[i] =
          body.meta_of(body.inputs[i].text) != nullptr ? torch::Value(*x) : torch::number_in(*x);
    }
  }
  torch::Translation made = torch::translate(*program_, values, {random_key});
  return {std::move(made.outputs), std::move(made.updates)};
}

bool imports_torch_op(std::string_view target) {
  const std::string name = torch::canonical_target(target);
  return torch::find_operator(name).op != nullptr || torch::find_operator(name, true).op != nullptr;
}

std::vector<std::string> torch_ops() { return torch::operator_targets(); }

}  // namespace warploom
