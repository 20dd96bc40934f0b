#include "compile/stages.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "base/fail.h"
#include "ir/polynomial.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::compile {
namespace {

using namespace ir;

std::string name_of(const Tensor& x) { return fmt::format("%{}.{}", x.node().serial, x.result()); }

/// What the host waits for at one point: all of it follows from the points before.
struct Barrier {
  std::vector<Atom> sizes;
  std::vector<Tensor> controls;
};

class Splitter {
 public:
  Splitter(const Graph& graph, const Given& given) : graph_(graph) {
    for (const auto& [name, value] : given.values) given_[name_of(value)] = name;
    for (const Dim& size : given.sizes) size_depths_[as_symbol(size)->key] = 0;
  }

  std::vector<Stage> run(const Dims& wanted) && {
    find_barriers(wanted);
    if (barriers_.empty() && given_.empty()) return {{.graph = graph_}};
    for (const Barrier& barrier : barriers_) add_stages(barrier);
    add_stage(roots_of(graph_));
    // Backwards, since a stage's outputs are what the later ones turn out to read.
    for (std::size_t stage = stages_.size(); stage-- > 0;) build(stage);
    std::erase_if(stages_, [](const Stage& stage) {
      return !stage.control && stage.sizes.empty() && stage.graph.outputs().empty() &&
             stage.graph.updates().empty();
    });
    return std::move(stages_);
  }

 private:
  struct Facts {
    std::size_t depth = 0;     ///< The barriers that it has to wait for.
    bool is_variable = false;  ///< It depends on an input.
    std::optional<std::size_t> stage;
  };

  bool is_given(const Tensor& x) const { return !given_.empty() && given_.contains(name_of(x)); }

  std::size_t depth_of(const Atom& size) {
    if (!size.source) return 0;
    const auto [known, is_new] = size_depths_.try_emplace(size.key);
    if (is_new) {
      known->second = facts_[&size.source.node()].depth + 1;
      barrier_before(known->second).sizes.push_back(size);
    }
    return known->second;
  }

  Barrier& barrier_before(std::size_t depth) {
    barriers_.resize(std::max(barriers_.size(), depth));
    return barriers_[depth - 1];
  }

  void find_barriers(const Dims& wanted) {
    std::vector<Tensor> roots = roots_of(graph_);
    for (const Dim& dim : wanted) {
      for_each_symbol(dim, [&](const Atom& size) { roots.push_back(size.source); });
    }
    for (const Tensor& x : dependency_order(roots, [&](const Tensor& y) { return is_given(y); })) {
      Facts facts{.is_variable = op_of<Input>(x) != nullptr || op_of<ControlFlow>(x) != nullptr};
      for (const Tensor& input : x.node().inputs) {
        if (!input) continue;
        facts.depth = std::max(facts.depth, facts_[&input.node()].depth);
        facts.is_variable =
            facts.is_variable || is_given(input) || facts_[&input.node()].is_variable;
      }
      for_each_symbol(
          x.node(), [&](const Atom& size) { facts.depth = std::max(facts.depth, depth_of(size)); });
      if (op_of<ControlFlow>(x) != nullptr) barrier_before(++facts.depth).controls.push_back(x);
      facts_[&x.node()] = facts;
    }
    for (const Dim& dim : wanted) for_each_symbol(dim, [&](const Atom& size) { depth_of(size); });
  }

  /// Weights, ports and views cost each stage less to have for itself than to be handed.
  bool is_repeated(const Tensor& x) {
    return !facts_[&x.node()].is_variable || op_of<Input>(x) != nullptr ||
           op_of<ViewOp>(x) != nullptr || is_widening(x);
  }

  bool is_from_before(const Tensor& x, std::size_t stage) {
    return is_given(x) || facts_[&x.node()].stage.value_or(stage) < stage;
  }

  void add_stages(const Barrier& barrier) {
    std::vector<Tensor> needed;
    needed.reserve(barrier.sizes.size());
    for (const Atom& size : barrier.sizes) needed.push_back(size.source);
    for (const Tensor& x : barrier.controls) {
      needed.insert(needed.end(), x.node().inputs.begin(), x.node().inputs.end());
    }
    const std::size_t stage = add_stage(needed);
    for (const Atom& size : barrier.sizes) {
      stages_[stage].sizes.emplace_back(symbol(size), hand_on(size.source, stage));
    }
    for (const Tensor& x : barrier.controls) {
      Stage control{.control = x};
      for (const Tensor& input : x.node().inputs) control.operands.push_back(hand_on(input, stage));
      for (int i = 0; i < std::ssize(x.node().types); ++i) {
        control.results.push_back(name_of(Node::sibling(x, i)));
      }
      facts_[&x.node()].stage = stages_.size();
      stages_.push_back(std::move(control));
    }
  }

  std::size_t add_stage(const std::vector<Tensor>& roots) {
    const std::size_t stage = stages_.size();
    stages_.emplace_back();
    for (const Tensor& x : work_of(roots, stage)) {
      if (!is_repeated(x)) facts_[&x.node()].stage = stage;
    }
    return stage;
  }

  std::vector<Tensor> work_of(const std::vector<Tensor>& roots, std::size_t stage) {
    return topological_order(roots, [&](const Tensor& x) { return is_from_before(x, stage); });
  }

  /// The name under which `x` is in the table after `stage`.
  std::string hand_on(const Tensor& x, std::size_t stage) {
    if (is_given(x)) return given_.at(name_of(x));
    if (const auto* port = op_of<Input>(x)) return port->label;
    const std::size_t maker = facts_[&x.node()].stage.value_or(stage);
    if (!stages_[maker].control && stages_[maker].handed_on.insert(name_of(x)).second) {
      handed_on_[maker].push_back(x);
    }
    return name_of(x);
  }

  void build(std::size_t stage) {
    const bool is_last = stage + 1 == stages_.size();
    std::unordered_map<const Node*, Tensor> copies;
    std::map<std::string, Tensor> taken;
    const auto copy_of = [&](const Tensor& x) {
      if (!x) return x;
      if (!is_from_before(x, stage)) return Node::sibling(copies.at(&x.node()), x.result());
      const std::string name = hand_on(x, stage);
      return taken.try_emplace(name, input(name, x.dtype(), x.dims())).first->second;
    };
    for (const Tensor& x : work_of(is_last ? roots_of(graph_) : handed_on_[stage], stage)) {
      if (!is_last && op_of<Input>(x) == nullptr && is_state_version(Node::sibling(x, 0))) {
        fail(ErrorKind::unsupported,
             "a size, branch or loop cannot depend on a state that the same call has written");
      }
      const NameScope same_name(x);
      std::vector<Tensor> inputs = x.node().inputs;
      for (Tensor& input : inputs) input = copy_of(input);
      copies[&x.node()] = with_inputs(x, std::move(inputs));
    }
    Graph& graph = stages_[stage].graph;
    for (const Tensor& x : handed_on_[stage]) graph.output(name_of(x), copy_of(x));
    if (!is_last) return;
    for (const Tensor& port : graph_.declared()) graph.declare(port);
    for (const auto& [name, x] : graph_.outputs()) graph.output(name, copy_of(x));
    for (const Tensor& x : graph_.updates()) graph.update(copy_of(x));
  }

  const Graph& graph_;
  std::map<std::string, std::string> given_;
  std::map<std::string, std::size_t> size_depths_;
  std::unordered_map<const Node*, Facts> facts_;
  std::vector<Barrier> barriers_;
  std::vector<Stage> stages_;
  std::map<std::size_t, std::vector<Tensor>> handed_on_;  ///< By stage.
};

}  // namespace

std::vector<Stage> split_into_stages(const Graph& graph, const Given& given, const Dims& wanted) {
  return Splitter(graph, given).run(wanted);
}

}  // namespace warploom::compile
