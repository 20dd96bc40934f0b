#include <unordered_map>

#include "compile/passes.h"
#include "compile/weight_analysis.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"
#include "warploom/ops.h"

namespace warploom::compile {
namespace {

using namespace ir;

class Hoister {
 public:
  explicit Hoister(const Graph& graph) : analysis_(graph) {}

  Tensor operator()(const Tensor& original, const Tensor& rebuilt) {
    if (analysis_.is_weight(original)) {
      // Views and widening cost nothing inside a kernel, and hoisting them would make copies.
      const bool is_free = op_of<ViewOp>(original) != nullptr || is_widening(original) ||
                           (is_quantised(original.dtype()) && !is_whole_blocks(original));
      return is_free ? rebuilt : hoisted(original);
    }
    if (op_of<Dot>(original) != nullptr && analysis_.is_weight(input_of(original, 1))) {
      // Matmuls want their weights dense and in their final type.
      std::vector<Tensor> inputs = rebuilt.node().inputs;
      inputs[1] = hoisted(input_of(original, 1));
      return with_inputs(rebuilt, std::move(inputs));
    }
    if (op_of<Routine>(original) == nullptr) return rebuilt;
    // So do routines. All results of a node must come from one new node.
    Tensor& routine = routines_[&original.node()];
    if (!routine) {
      std::vector<Tensor> inputs = rebuilt.node().inputs;
      for (int i = 0; i < std::ssize(inputs); ++i) {
        const Tensor& input = input_of(original, i);
        if (input && analysis_.is_weight(input)) inputs[i] = hoisted(input);
      }
      routine = with_inputs(rebuilt, std::move(inputs));
    }
    return Node::sibling(routine, original.result());
  }

 private:
  Tensor hoisted(const Tensor& x) {
    if (op_of<Constant>(x) != nullptr) return x;
    if (op_of<Reshape>(x) != nullptr) return reshape(hoisted(input_of(x)), x.dims());
    std::vector<Tensor>& results = leaves_[&x.node()];
    results.resize(x.node().types.size());
    if (!results[x.result()]) results[x.result()] = make<Hoisted>({}, x);
    return results[x.result()];
  }

  WeightAnalysis analysis_;
  std::unordered_map<const Node*, std::vector<Tensor>> leaves_;
  std::unordered_map<const Node*, Tensor> routines_;
};

}  // namespace

Graph hoist_weights(const Graph& graph) { return rewrite(graph, Hoister(graph)); }

}  // namespace warploom::compile
