#pragma once

// What becomes of a graph whose weights do not all lie on its device.

#include <map>
#include <string>

#include "compile/target.h"

namespace warploom::compile {

/// In the order in which they leave a device: the less of a weight that a run reads, the less it
/// costs to have it in slower memory.
enum class WeightRole { table, experts, matrix };

struct WeightUse {
  Tensor array;
  WeightRole role = WeightRole::table;
  int group = 0;  ///< Rises through the graph. A layer's stacks of experts have the same.
  bool is_looked_up = false;
  bool has_many_rows = false;  ///< Enough that copying it to a GPU beats multiplying on the CPU.
};

// These are keyed by the identities of constants.
using WeightUses = std::map<std::string, WeightUse>;
using Residences = std::map<std::string, Residence>;

/// The arrays that matmuls multiply by, or that rows are looked up in.
WeightUses weight_uses(const Graph& graph);

/// `most` has the arrays that are off the device, and says which of them may be streamed. In the
/// result, only those are that gain by it in this graph.
Residences residences_in(const Graph& graph, Residences most);

/// The farthest from the device of those of the arrays that `weight` is made from.
Residence residence_among(const Residences& arrays, const Tensor& weight);

/// For a view of anything but a weight, it is `device`.
Residence residence_of_view(const View& view, const Program& program, const Target& target);

bool reads_host_weight(const Kernel& step, const Program& program, const Target& target);
bool touches_state(const Kernel& step, const Program& program);

/// A host step that copies a streamed weight into scratch. Inputs: the weight, and optional
/// choices, which name the only matrices of it that are needed.
struct Upload final : ir::Op {
  std::string_view name() const override { return "upload"; }
  ir::Types infer(ir::Inputs inputs) const override { return {inputs[0].spec()}; }
};

/// Null if the step is no Upload.
const RoutineKernel* as_upload(const Kernel& step);

}  // namespace warploom::compile
