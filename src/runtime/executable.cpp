#include "warploom/executable.h"

#include <algorithm>
#include <future>

#include "compile/pipeline.h"
#include "compile/report.h"
#include "ir/primitives.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "runtime/device_state.h"
#include "runtime/executable_state.h"

namespace warploom {
namespace {

Listing listing_at(CompileStage stage, const Graph& graph, const CompileOptions& options,
                   const Device& device) {
  const compile::Placement target = runtime::placement_on(device.state(), options);
  if (stage == CompileStage::hir) return ir::listing_of(graph);
  if (stage == CompileStage::mir) return ir::listing_of(compile::optimise(graph, options, target));
  const compile::Program program = compile::compile_program(graph, options, target);
  runtime::report_host_steps(program, device.state(), options);
  return stage == CompileStage::fused ? compile::list_steps(program, target)
                                      : compile::list_storages(program);
}

std::shared_ptr<const runtime::ExecutableState> compile_in_f32(const Graph& graph,
                                                               const Device& device,
                                                               CompileOptions options) {
  options.precision = Precision::f32;
  return std::make_shared<runtime::ExecutableState>(graph, device, std::move(options));
}

}  // namespace

DType operand_type(const Device& device, const CompileOptions& options) {
  return compile::operand_type(options, *device.state().backend);
}

std::vector<Port> ports_of(const Graph& graph) {
  std::vector<Port> ports;
  for (const Tensor& value : ir::inputs_of(graph)) {
    const ir::Input& port = *ir::op_of<ir::Input>(value);
    ports.push_back({port.label, port.is_state ? PortKind::state : PortKind::input, port.type});
  }
  for (const auto& [name, tensor] : graph.outputs()) {
    ports.push_back({name, PortKind::output, tensor.type()});
  }
  return ports;
}

runtime::ExecutableState::ExecutableState(const Graph& graph, Device given, CompileOptions chosen)
    : device(std::move(given)),
      options(std::move(chosen)),
      ports(ports_of(graph)),
      program(compile::compile_program(graph, options, placement_on(device.state(), options))),
      guarded_graph_(program.is_guarded ? graph : Graph()) {
  DeviceState& opened = device.state();
  report_host_steps(program, opened, options);
  // A GPU's kernels are compiled while its weights load. The CPU has none to compile.
  auto loading = std::async(opened.backend->is_host() ? std::launch::deferred : std::launch::async,
                            [&] { return opened.weights.get(program, /*on_host=*/false); });
  opened.backend->compile_kernels(program);
  weights = loading.get();
  module = opened.backend->load(program, pointers_to(weights));
  if (std::ranges::any_of(program.segments, &compile::Segment::on_host)) {
    host = std::make_unique<HostModule>(program, opened.host());
  }
}

std::shared_ptr<const runtime::ExecutableState> runtime::ExecutableState::in_f32() const {
  const std::scoped_lock lock(mutex_);
  if (!in_f32_) in_f32_ = compile_in_f32(guarded_graph_, device, options);
  return in_f32_;
}

Executable::Executable(const Graph& graph, const Device& device, const CompileOptions& options) {
  try {
    state_ = std::make_shared<runtime::ExecutableState>(graph, device, options);
  } catch (const runtime::RangeFault&) {
    state_ = compile_in_f32(graph, device, options);
  }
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
