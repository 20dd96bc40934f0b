#include "runtime/sized_programs.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "ir/rewrite.h"
#include "ir/subgraphs.h"
#include "runtime/arguments.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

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
  Recent& size = recent(values);
  if (!size.program) {
    size.program = weights_fit_ ? reuse(values) : in_f32(values);
    if (!size.program) size.program = compile(values);
    ++counts_.memory_plans;
  } else if (++size.uses == uses_to_specialise && size.program->program.sizes_vary &&
             !device_.state().backend->is_host()) {
    specialise(size);
  }
  return size.program;
}

std::shared_ptr<const ExecutableState> SizedPrograms::specialised(ir::SizeEvaluator& sizes) {
  if (symbols_.empty()) return at(sizes);
  const Shape values = sizes(symbols_);
  const std::scoped_lock lock(mutex_);
  Recent& size = recent(values);
  if (!size.is_specialised) specialise(size);
  return size.program;
}

/// One that is new has no program yet.
SizedPrograms::Recent& SizedPrograms::recent(const Shape& values) {
  const auto known = std::ranges::find(recent_, values, &Recent::values);
  if (known == recent_.end()) {
    if (recent_.size() == max_recent) recent_.pop_back();
    return recent_.emplace_front(Recent{values});
  }
  recent_.splice(recent_.begin(), recent_, known);
  return *known;
}

void SizedPrograms::specialise(Recent& size) {
  ir::SizeEvaluator sizes = evaluator_of(size.values);
  size.program =
      std::make_shared<SizedPrograms>(with_numbers(graph_, sizes), device_, options_)->at(sizes);
  size.is_specialised = true;
  ++counts_.compilations;
}

FunctionCounts SizedPrograms::counts() {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

std::shared_ptr<const ExecutableState> SizedPrograms::reuse(const Shape& values) {
  ir::SizeEvaluator sizes = evaluator_of(values);
  const compile::Placement target = placement_on(device_.state(), options_);
  for (auto each = compilations_.begin(); each != compilations_.end(); ++each) {
    std::optional<compile::Program> program = program_at(each->compilation, sizes, target);
    if (!program) continue;
    compilations_.splice(compilations_.begin(), compilations_, each);
    return load(std::move(*program), each->weights, each->splits, values);
  }
  return nullptr;
}

Compiled SizedPrograms::compile_to_fit(ir::SizeEvaluator& sizes, WeightSplits& splits) {
  DeviceState& device = device_.state();
  Compiled made;
  try {
    made = compile_for(graph_, sizes, device, options_, splits);
  } catch (const Error& error) {
    fail(error.kind(), "{}{}", error.what(), describe_sizes(symbols_, sizes));
  }
  if (device.backend->is_host()) return made;
  {
    const ir::ExampleSizes examples(sizes, nullptr);
    const Room room = room_for(made.program, device);
    if (!split_to_fit(graph_, made.program, device, options_, room, splits)) return made;
  }
  return compile_for(graph_, sizes, device, options_, splits);
}

std::shared_ptr<const ExecutableState> SizedPrograms::compile(const Shape& values) {
  ir::SizeEvaluator sizes = evaluator_of(values);
  WeightSplits splits = splits_of(graph_, device_.state());
  Compiled made = compile_to_fit(sizes, splits);
  ++counts_.compilations;
  std::shared_ptr<const ExecutableState> loaded;
  try {
    SharedMemories weights = prepare_to_load(made.program, device_.state(), options_);
    loaded = load(std::move(made.program), std::move(weights), std::move(splits), values);
  } catch (const RangeFault&) {
    weights_fit_ = false;
    return in_f32(values);
  }
  if (!symbols_.empty())
    compilations_.push_front({std::move(made.compilation), loaded->weights, loaded->splits});
  if (compilations_.size() > max_compilations) compilations_.pop_back();
  return loaded;
}

std::shared_ptr<const ExecutableState> SizedPrograms::load(compile::Program program,
                                                           SharedMemories weights,
                                                           WeightSplits splits,
                                                           const Shape& values) {
  // An Executable may outlive this, and must not keep it alive, as this keeps the Executable.
  const auto widen = [self = weak_from_this(), graph = graph_, device = device_, options = options_,
                      values] {
    const std::shared_ptr<SizedPrograms> alive = self.lock();
    return (alive ? alive : std::make_shared<SizedPrograms>(graph, device, options))
        ->in_f32(values);
  };
  return std::make_shared<ExecutableState>(std::move(program), std::move(weights),
                                           std::move(splits), device_, widen);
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
