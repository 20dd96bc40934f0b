#include "runtime/sized_programs.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "compile/bind_sizes.h"
#include "compile/pipeline.h"
#include "ir/rewrite.h"
#include "ir/subgraphs.h"
#include "runtime/arguments.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

constexpr std::size_t max_compilations = 16;
constexpr std::size_t max_recent = 16;
constexpr std::int64_t uses_to_specialise = 100;

Graph with_numbers(const Graph& graph, ir::SizeEvaluator& sizes) {
  // For any op that keeps a named size.
  const ir::ExampleSizes examples(sizes, nullptr);
  return ir::with_sizes(graph, sizes);
}

}  // namespace

SizedPrograms::SizedPrograms(Graph graph, Device device, CompileOptions options)
    : graph_(std::move(graph)), device_(std::move(device)), options_(std::move(options)) {
  std::set<std::string> names;
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph_))) {
    ir::for_each_symbol(x.node(), [&](const ir::Atom& size) { names.insert(size.key); });
  }
  symbols_.assign(names.begin(), names.end());
}

std::shared_ptr<const ExecutableState> SizedPrograms::at(ir::SizeEvaluator& sizes) {
  const Shape values = sizes(symbols_);
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find(recent_, values, &Recent::values);
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
    const bool gains = known->program->program.sizes_vary && !device_.state().backend->is_host();
    if (++known->uses == uses_to_specialise && gains) known->program = specialised(sizes);
    return known->program;
  }
  std::shared_ptr<const ExecutableState> program = weights_fit_ ? reuse(values) : in_f32(values);
  if (!program) program = compile(values);
  recent_.push_front({values, program});
  if (recent_.size() > max_recent) recent_.pop_back();
  ++counts_.memory_plans;
  return program;
}

std::shared_ptr<const ExecutableState> SizedPrograms::specialised(ir::SizeEvaluator& sizes) {
  const auto fixed =
      std::make_shared<SizedPrograms>(with_numbers(graph_, sizes), device_, options_);
  const std::scoped_lock lock(mutex_);
  ++counts_.compilations;
  return fixed->at(sizes);
}

FunctionCounts SizedPrograms::counts() {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

std::shared_ptr<const ExecutableState> SizedPrograms::reuse(const Shape& values) {
  ir::SizeEvaluator sizes = evaluator_of(values);
  for (auto each = compilations_.begin(); each != compilations_.end(); ++each) {
    if (!each->guards.pass(sizes)) continue;
    compile::Program program = compile::bind_sizes(each->program, sizes);
    const std::vector<bool> suits = suits_target(program, placement_on(device_.state(), options_));
    if (!std::ranges::equal(suits, each->suited, std::greater_equal<bool>())) continue;
    compilations_.splice(compilations_.begin(), compilations_, each);
    return load(std::move(program), each->weights, values);
  }
  return nullptr;
}

std::shared_ptr<const ExecutableState> SizedPrograms::compile(const Shape& values) {
  const compile::Placement target = placement_on(device_.state(), options_);
  ir::SizeEvaluator sizes = evaluator_of(values);
  Compilation made;
  try {
    const ir::ExampleSizes examples(sizes, &made.guards);
    made.program = compile::compile_kernels(graph_, options_, target);
  } catch (const Error& error) {
    fail(error.kind(), "{}{}", error.what(), describe_sizes(symbols_, sizes));
  }
  ++counts_.compilations;
  compile::Program program = compile::bind_sizes(made.program, sizes);
  made.suited = suits_target(program, target);
  try {
    made.weights = prepare_to_load(program, device_.state(), options_);
  } catch (const RangeFault&) {
    weights_fit_ = false;
    return in_f32(values);
  }
  compilations_.push_front(std::move(made));
  if (compilations_.size() > max_compilations) compilations_.pop_back();
  return load(std::move(program), compilations_.front().weights, values);
}

std::shared_ptr<const ExecutableState> SizedPrograms::load(compile::Program program,
                                                           SharedMemories weights,
                                                           const Shape& values) {
  // An Executable may outlive this, and must not keep it alive, as this keeps the Executable.
  const auto widen = [self = weak_from_this(), graph = graph_, device = device_, options = options_,
                      values] {
    const std::shared_ptr<SizedPrograms> alive = self.lock();
    return (alive ? alive : std::make_shared<SizedPrograms>(graph, device, options))
        ->in_f32(values);
  };
  return std::make_shared<ExecutableState>(std::move(program), std::move(weights), device_, widen);
}

std::shared_ptr<const ExecutableState> SizedPrograms::in_f32(const Shape& values) {
  const std::scoped_lock lock(mutex_);
  if (!in_f32_) {
    CompileOptions options = options_;
    options.precision = Precision::f32;
    in_f32_ = std::make_shared<SizedPrograms>(graph_, device_, std::move(options));
  }
  ir::SizeEvaluator sizes = evaluator_of(values);
  return in_f32_->at(sizes);
}

ir::SizeEvaluator SizedPrograms::evaluator_of(const Shape& values) const {
  ir::SizeEvaluator sizes({});
  for (std::size_t i = 0; i < values.size(); ++i)
    sizes.define(ir::as_symbol(symbols_[i])->key, values[i]);
  return sizes;
}

}  // namespace warploom::runtime
