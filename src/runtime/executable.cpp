#include "warploom/executable.h"

#include <algorithm>
#include <future>

#include "base/fail.h"
#include "base/parallel.h"
#include "compile/pipeline.h"
#include "compile/report.h"
#include "ir/polynomial.h"
#include "ir/primitives.h"
#include "ir/printer.h"
#include "ir/rewrite.h"
#include "ir/subgraphs.h"
#include "ir/verifier.h"
#include "runtime/device_state.h"
#include "runtime/sized_programs.h"

namespace warploom {
namespace {

void require_fixed_sizes(const Graph& graph) {
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
    if (x.node().has_fixed_sizes() && ir::op_of<ir::ControlFlow>(x) == nullptr) continue;
    reject("a graph with named sizes, branches or loops needs a Function, and this one has {} {}",
           x.node().op->name(), to_string(x.spec()));
  }
}

Listing listing_at(CompileStage stage, const Graph& graph, const CompileOptions& options,
                   const Device& device) {
  const compile::Placement target = runtime::placement_on(device.state(), options);
  if (stage == CompileStage::hir) return ir::listing_of(graph);
  require_fixed_sizes(graph);
  if (stage == CompileStage::mir) return ir::listing_of(compile::optimise(graph, options, target));
  runtime::DeviceState& state = device.state();
  runtime::WeightSplits splits = runtime::splits_of(graph, state);
  const auto compile_split = [&] {
    return compile::compile_program(
        graph, options,
        runtime::placement_on(state, options,
                              compile::residences_in(graph, runtime::residences_of(splits))));
  };
  compile::Program program = compile_split();
  if (runtime::split_to_fit(graph, program, state, options, runtime::room_for(program, state),
                            splits))
    program = compile_split();
  runtime::report_host_steps(program, state, options);
  return stage == CompileStage::fused ? compile::list_steps(program, target)
                                      : compile::list_storages(program);
}

}  // namespace

DType operand_type(const Device& device, const CompileOptions& options) {
  return compile::operand_type(options, *device.state().backend);
}

std::vector<Port> ports_of(const Graph& graph) {
  std::vector<Port> ports;
  for (const Tensor& value : ir::inputs_of(graph)) {
    const ir::Input& port = *ir::op_of<ir::Input>(value);
    ports.push_back({port.label, port.is_state ? PortKind::state : PortKind::input, value.type()});
  }
  for (const auto& [name, tensor] : graph.outputs()) {
    ports.push_back({name, PortKind::output, tensor.type()});
  }
  return ports;
}

runtime::SharedMemories runtime::prepare_to_load(const compile::Program& program,
                                                 DeviceState& device,
                                                 const CompileOptions& options) {
  report_host_steps(program, device, options);
  // A GPU's kernels are compiled while its weights load. The CPU has none to compile.
  auto loading = std::async(device.backend->is_host() ? std::launch::deferred : on_any_thread,
                            [&] { return device.weights.get(program, /*on_host=*/false); });
  device.backend->compile_kernels(program);
  return loading.get();
}

runtime::ExecutableState::ExecutableState(compile::Program compiled, SharedMemories prepared,
                                          WeightSplits splits, Device given, Maker make_in_f32)
    : device(std::move(given)),
      program(std::move(compiled)),
      weights(std::move(prepared)),
      splits(std::move(splits)),
      module(device.state().backend->load(program, pointers_to(weights))),
      make_in_f32_(program.is_guarded ? std::move(make_in_f32) : nullptr) {
  using compile::StorageKind;
  for (const compile::Storage& storage : program.storages) {
    if (!storage.is_port()) break;
    const PortKind kind = storage.kind == StorageKind::input   ? PortKind::input
                          : storage.kind == StorageKind::state ? PortKind::state
                                                               : PortKind::output;
    ports.push_back({storage.name, kind, storage.type.type()});
  }
  if (std::ranges::any_of(program.segments, &compile::Segment::on_host)) {
    host = std::make_unique<HostModule>(program, device.state(), !this->splits.empty());
  }
}

std::shared_ptr<const runtime::ExecutableState> runtime::ExecutableState::in_f32() const {
  const std::scoped_lock lock(mutex_);
  if (!in_f32_) in_f32_ = make_in_f32_();
  return in_f32_;
}

Executable::Executable(const Graph& graph, const Device& device, const CompileOptions& options) {
  require_fixed_sizes(graph);
  ir::SizeEvaluator no_sizes({});
  state_ = std::make_shared<runtime::SizedPrograms>(graph, device, options)->at(no_sizes);
}

const Device& Executable::device() const { return state_->device; }

const std::vector<Port>& Executable::ports() const { return state_->ports; }

MemoryUse Executable::memory() const {
  MemoryUse use{.scratch = state_->program.arena_bytes + state_->module->workspace_bytes()};
  use.weights = runtime::distinct_bytes(state_->weights);
  for (const Port& port : ports()) use.ports += port.type.bytes();
  if (state_->host) use.host = state_->host->bytes();
  return use;
}

std::vector<std::string> Executable::host_steps() const {
  return runtime::host_steps_of(state_->program);
}

NamedArrays Executable::operator()(const NamedArrays& inputs) const {
  Context context(*this);
  for (const auto& [name, values] : inputs) context.set(name, values);
  context.run();
  NamedArrays results;
  for (const Port& port : ports()) {
    if (port.kind != PortKind::input) results.emplace(port.name, context.read(port.name));
  }
  return results;
}

std::string describe(const Graph& graph, const Device& device, const CompileOptions& options,
                     CompileStage stage, DescriptionFormat format) {
  const Listing listing = listing_at(stage, graph, options, device);
  return format == DescriptionFormat::svg ? to_svg(listing) : to_text(listing);
}

}  // namespace warploom
