#pragma once

// A graph of PyTorch's ops, as one op of ours. torch.compile's backend is built on it; for .pt2
// files, see warploom/graph_model.h.

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "warploom/graph.h"

namespace warploom {

namespace torch {
struct Program;
}

class TorchGraph {
 public:
  /// A tensor, a SymInt or a SymFloat. A tensor of rank 0 may stand for either number.
  using Argument = std::variant<std::monostate, Tensor, Dim, double>;

  struct Results {
    std::vector<Tensor> outputs;  ///< A number has rank 0, and None is absent.
    /// The last values of the arguments that are written in place, by position.
    std::map<std::size_t, Tensor> updates;
  };

  /// An ExportedProgram, a GraphModule or a Graph, in the schema of torch._export.serde.
  explicit TorchGraph(std::string_view json);

  /// The ops and types in it that Warploom lacks.
  std::vector<std::string> lacking() const;

  /// There is an argument for each input of the graph, weights included, and their sizes give its
  /// symbols. Without `random_key`, random ops read the input random_key_input. Assertions that
  /// the sizes do not settle are dropped.
  Results operator()(const std::vector<Argument>& arguments, const Tensor& random_key = {}) const;

 private:
  std::shared_ptr<const torch::Program> program_;
};

/// Whether there is a translation for a target such as "aten.add_.Tensor" or "_operator.mul".
bool imports_torch_op(std::string_view target);

/// The targets in the importer's table. The in-place forms, and those such as view_copy, follow.
std::vector<std::string> torch_ops();

}  // namespace warploom
