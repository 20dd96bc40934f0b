#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "compile/report.h"
#include "runtime/context_state.h"
#include "runtime/device_state.h"
#include "runtime/f16_range.h"

namespace warploom {
namespace {

void require_type(const Port& port, const TensorType& given) {
  if (given != port.type) {
    reject("'{}' is a {}, not a {}", port.name, to_string(port.type), to_string(given));
  }
}

void require_elements(const Port& port, DType dtype, std::size_t bytes) {
  if (dtype != port.type.dtype || bytes != port.type.bytes()) {
    reject("'{}' is a {}, not {} values of {}", port.name, to_string(port.type),
           bytes / size_of(dtype), to_string(dtype));
  }
}

}  // namespace

Context::Context(const Executable& executable)
    : state_(std::make_unique<runtime::ContextState>(executable.state_)) {}

Context::Context(std::unique_ptr<runtime::ContextState> state) : state_(std::move(state)) {}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::bind(std::string_view name, Buffer buffer) {
  const runtime::Memory* memory = &buffer.memory();
  require_type(state_->port(name), buffer.type());
  const std::string& device = state_->executable->device.info().name;
  if (buffer.device_ != device) {
    reject("'{}' needs a buffer on {}, not on {}", name, device, buffer.device_);
  }
  const std::size_t index = state_->find(name);
  state_->underflows[index] = false;
  Buffer& bound = state_->buffers[index];
  if (bound.memory_.get() != memory) state_->is_bound = false;
  // A queued run may still need the last reference to the old buffer.
  if (bound.memory_.use_count() == 1 && !state_->pending.is_done()) state_->instance->wait();
  bound = std::move(buffer);
}

const Buffer& Context::buffer(std::string_view name) {
  state_->instance->wait();
  return state_->buffer(state_->find_result(name));
}

void Context::set(std::string_view name, const Array& values) {
  const Port& port = state_->port(name);
  // NumPy makes doubles unless it is told otherwise.
  if (values.dtype() == DType::f64 && port.type == TensorType{DType::f32, values.shape()}) {
    return set(name, values.to(DType::f32));
  }
  // Files of ids and samples often have the rarer integer types, which few graphs take.
  if (values.dtype() >= DType::i16 && is_integer(values.dtype()) && is_integer(port.type.dtype) &&
      values.dtype() != port.type.dtype) {
    return set(name, values.to(port.type.dtype));
  }
  require_type(port, values.type());
  set_bytes(name, values.dtype(), values.bytes());
}

void Context::set_bytes(std::string_view name, DType dtype, std::span<const std::byte> bytes) {
  const Port& port = state_->port(name);
  if (port.kind == PortKind::output) reject("'{}' is an output, and cannot be set", name);
  require_elements(port, dtype, bytes.size());
  const std::size_t index = state_->find(name);
  state_->underflows[index] =
      state_->executable->program.storages[index].is_guarded && runtime::underflows_f16(bytes);
  const Buffer& buffer = state_->buffer(index);
  // Whoever else holds the buffer must see the bytes at once.
  if (buffer.memory_.use_count() > 1) {
    std::exchange(state_->pending, {}).wait();
    return buffer.memory().write(bytes);
  }
  state_->instance->stage(buffer.memory(), bytes);
}

void Context::run() { state_->execute(); }

Event Context::submit() { return state_->submit(std::nullopt); }

Event Context::submit(void* stream) { return state_->submit(stream); }

Event Context::submit(const Event& after) {
  // A run that the host takes part in starts at once.
  const bool is_queued = !state_->host && !state_->executable->program.is_guarded;
  if (after.fence_ && is_queued &&
      after.executable_->device.info().name == state_->executable->device.info().name) {
    state_->instance->follow(*after.fence_);
  } else {
    after.wait();
  }
  return submit();
}

bool Event::is_done() const { return !fence_ || fence_->is_done(); }

void Event::wait() const {
  try {
    if (fence_) fence_->wait();
  } catch (const runtime::IndexFault& fault) {
    reject_fault(executable_->program, fault);
  }
}

Array Context::read(std::string_view name) {
  const TensorType& type = state_->executable->ports[state_->find_result(name)].type;
  Array values(type.dtype, type.shape);
  read_bytes(name, type.dtype, values.mutable_bytes());
  return values;
}

void Context::read_bytes(std::string_view name, DType dtype, std::span<std::byte> bytes) {
  const std::size_t index = state_->find_result(name);
  require_elements(state_->executable->ports[index], dtype, bytes.size());
  std::exchange(state_->pending, {}).wait();
  state_->instance->fetch(state_->buffer(index).memory(), bytes);
}

std::vector<KernelProfile> Context::profile(int runs) {
  if (runs < 1) reject("a profile needs at least one run, not {}", runs);
  const runtime::ExecutableState& executable = *state_->executable;
  const std::vector<compile::Kernel>& steps = executable.program.steps;
  std::vector<std::vector<double>> times(runs, std::vector<double>(steps.size()));
  for (std::vector<double>& run : times) state_->execute(run);
  const compile::Placement target = runtime::placement_on(executable.device.state(), {});
  std::vector<KernelProfile> profile;
  std::vector<double> of_step(runs);
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::ranges::transform(times, of_step.begin(), [&](const auto& run) { return run[step]; });
    std::ranges::sort(of_step);
    const compile::Cost cost = compile::cost_of(steps[step]);
    const bool on_host = executable.program.is_on_host(static_cast<int>(step));
    profile.push_back({compile::summarise(steps[step]),
                       target.implementation_on(on_host, steps[step], executable.program),
                       of_step[runs / 2], cost.flops, cost.bytes, on_host});
    compile::for_each_write(steps[step], [&](const compile::View& view) {
      profile.back().name = executable.program.storages[view.storage].name;
    });
  }
  return profile;
}

}  // namespace warploom
