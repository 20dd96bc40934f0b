#include "runtime/staged_graph.h"

#include <algorithm>

#include "base/fail.h"
#include "compile/size_work.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/verifier.h"
#include "runtime/arguments.h"

namespace warploom::runtime {
namespace {

/// With those that only a size depends on.
Graph with_all_inputs_declared(const Graph& graph, const Dims& wanted) {
  std::vector<Tensor> roots = ir::roots_of(graph);
  for (const Dim& dim : wanted) {
    ir::for_each_symbol(dim, [&](const ir::Atom& size) { roots.push_back(size.source); });
  }
  Graph declared = graph;
  for (const Tensor& x : ir::dependency_order(roots, [](const Tensor&) { return false; })) {
    if (ir::op_of<ir::Input>(x) != nullptr) declared.declare(x);
  }
  return declared;
}

std::int64_t integer_in(const Array& scalar) {
  return scalar.to(DType::i64).values<std::int64_t>()[0];
}

std::string parameter_name(std::size_t index) { return fmt::format("%{}", index); }

}  // namespace

StagedGraph::StagedGraph(const Graph& graph, Device device, const CompileOptions& options,
                         ir::Guards guards)
    : device_(std::move(device)), guards_(std::move(guards)) {
  const Graph whole = with_all_inputs_declared(graph, guards_.dims());
  ir::verify_signature(whole);
  for (const Tensor& x : ir::inputs_of(whole)) {
    const ir::Input& port = *ir::op_of<ir::Input>(x);
    ports_.push_back({port.label, port.is_state ? PortKind::state : PortKind::input, port.type});
  }
  for (const auto& [name, x] : graph.outputs())
    ports_.push_back({name, PortKind::output, x.spec()});
  steps_ = plan(graph, {}, guards_.dims(), options);
}

StagedGraph::Steps StagedGraph::plan(const Graph& graph, const compile::Given& given,
                                     const Dims& wanted, const CompileOptions& options) {
  const auto programs_of = [&](const Graph& work) {
    return programs_.emplace_back(std::make_shared<SizedPrograms>(work, device_, options));
  };
  Steps steps;
  for (compile::Stage& stage : compile::split_into_stages(graph, given, wanted)) {
    Step& step = steps.emplace_back(Step{std::move(stage)});
    const Graph& work = step.stage.graph;
    if (!work.outputs().empty() || !work.updates().empty()) {
      step.programs = programs_of(work);
      if (const auto parts = compile::split_size_work(work))
        step.split = Split{programs_of(parts->once), programs_of(parts->rest), parts->cost};
    }
    if (!step.stage.control) continue;
    const ir::Node& node = step.stage.control.node();
    const auto* branch = node.as<ir::Branch>();
    for (const ir::Subgraph* subgraph : branch != nullptr
                                            ? std::vector{&branch->if_true, &branch->if_false}
                                            : std::vector{&node.as<ir::Loop>()->body}) {
      Graph inner;
      compile::Given outer{.sizes = node.op->sizes()};
      for (const Tensor& x : subgraph->parameters)
        outer.values.push_back({parameter_name(outer.values.size()), x});
      for (const Tensor& x : subgraph->results)
        inner.output(std::to_string(inner.outputs().size()), x);
      step.subgraphs.push_back(plan(inner, outer, {}, options));
    }
  }
  return steps;
}

std::optional<NamedArrays> StagedGraph::operator()(NamedArrays inputs, NamedSizes sizes,
                                                   Profile* profile) const {
  check_arguments(ports_, inputs, sizes);
  return run(steps_, std::move(inputs), std::move(sizes), guards_, profile);
}

std::optional<NamedArrays> StagedGraph::run(const Steps& steps, NamedArrays values,
                                            NamedSizes sizes, const ir::Guards& guards,
                                            Profile* profile) const {
  NamedArrays results;
  for (const Step& step : steps) {
    ir::SizeEvaluator evaluator(sizes);
    if (!guards.pass(evaluator)) return std::nullopt;
    if (step.stage.control) run_control(step, values, sizes, profile);
    if (step.programs) {
      for (auto& [name, array] : contexts_.run(work_of(step, evaluator), values, profile)) {
        (step.stage.handed_on.contains(name) ? values : results)[name] = std::move(array);
      }
    }
    for (const auto& [size, value] : step.stage.sizes) {
      const std::int64_t count = integer_in(values.at(value));
      if (count < ir::bounds_of(size).least)
        reject("a size that the graph computes is negative: {}", count);
      sizes[ir::as_symbol(size)->key] = count;
    }
  }
  return results;
}

Work StagedGraph::work_of(const Step& step, ir::SizeEvaluator& sizes) {
  // Less takes a few microseconds, and a second program would slow a size that never comes again.
  constexpr std::int64_t least_cost = 1 << 16;
  if (!step.split || sizes(step.split->cost) < least_cost) return {step.programs->at(sizes)};
  return {step.split->rest->at(sizes), [&] { return step.split->once->at(sizes); }};
}

void StagedGraph::run_control(const Step& step, NamedArrays& values, NamedSizes& sizes,
                              Profile* profile) const {
  const ir::Node& node = step.stage.control.node();
  std::vector<Array> operands, results;
  for (const std::string& name : step.stage.operands) operands.push_back(values.at(name));
  const auto take_condition = [](std::vector<Array>& arrays) {
    const bool holds = integer_in(arrays.front()) != 0;
    arrays.erase(arrays.begin());
    return holds;
  };
  const ir::ControlFlow& op = *node.as<ir::ControlFlow>();
  bool holds = take_condition(operands);
  if (const auto* branch = node.as<ir::Branch>()) {
    results = call(step.subgraphs[holds ? 0 : 1], holds ? branch->if_true : branch->if_false,
                   operands, sizes, profile);
  } else {
    while (holds) {
      results = call(step.subgraphs[0], node.as<ir::Loop>()->body, operands, sizes, profile);
      holds = take_condition(results);
      std::ranges::move(results, operands.begin());
    }
    results.assign(operands.begin(), operands.begin() + std::ssize(op.value_types));
  }
  for (const auto& [value, axis] : op.open_axes) {
    const std::int64_t size = results[value].shape()[axis];
    sizes[ir::as_symbol(op.value_types[value].shape[axis])->key] = size;
    results.emplace_back(Shape{}, std::vector{size});
  }
  for (std::size_t i = 0; i < results.size(); ++i) values[step.stage.results[i]] = results[i];
}

std::vector<Array> StagedGraph::call(const Steps& steps, const ir::Subgraph& subgraph,
                                     const std::vector<Array>& arguments, NamedSizes sizes,
                                     Profile* profile) const {
  NamedArrays values;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    read_sizes(subgraph.parameters[i].dims(), arguments[i].shape(), sizes);
    values[parameter_name(i)] = arguments[i];
  }
  const NamedArrays named = run(steps, std::move(values), std::move(sizes), {}, profile).value();
  std::vector<Array> results;
  while (results.size() < subgraph.results.size())
    results.push_back(named.at(std::to_string(results.size())));
  return results;
}

void StagedGraph::require_sole_stage(const NamedSizes& sizes) const {
  if (depends_on_data()) {
    reject("the graph has a size, branch or loop that depends on data, so it is no single program");
  }
  require_sizes(sizes);
}

SizedPrograms& StagedGraph::sole_stage(const NamedSizes& sizes) const {
  require_sole_stage(sizes);
  return *steps_[0].programs;
}

std::vector<Port> StagedGraph::ports_at(const NamedSizes& sizes) const {
  require_sole_stage(sizes);
  ir::SizeEvaluator evaluate(sizes);
  std::vector<Port> ports;
  ports.reserve(ports_.size());
  for (const auto& [name, kind, spec] : ports_) {
    ports.push_back({name, kind, {spec.dtype, evaluate(spec.shape)}});
  }
  return ports;
}

Event StagedGraph::submit(std::span<void* const> addresses, const NamedSizes& sizes,
                          void* stream) const {
  if (addresses.size() != ports_.size()) {
    reject("the function has {} ports, and is given {} addresses", ports_.size(), addresses.size());
  }
  require_sole_stage(sizes);
  ir::SizeEvaluator evaluator(sizes);
  return contexts_.submit(work_of(steps_[0], evaluator), ports_, addresses, stream);
}

FunctionCounts StagedGraph::counts() const {
  FunctionCounts total;
  for (const auto& programs : programs_) total += programs->counts();
  return total;
}

}  // namespace warploom::runtime
