#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "compile/report.h"
#include "runtime/device_state.h"
#include "runtime/executable_state.h"
#include "runtime/f16_range.h"

namespace warploom {
namespace {

/// Borrowed blocks may share bytes without being one object.
bool overlap(const runtime::Memory& a, const runtime::Memory& b) {
  const auto x = reinterpret_cast<std::uintptr_t>(a.pointer());
  const auto y = reinterpret_cast<std::uintptr_t>(b.pointer());
  return &a == &b || (x != 0 && y != 0 && x < y + b.size() && y < x + a.size());
}

}  // namespace

struct runtime::ContextState {
  explicit ContextState(std::shared_ptr<const ExecutableState> compiled)
      : executable(std::move(compiled)),
        instance(executable->module->instantiate()),
        host(executable->host ? std::make_unique<HostInstance>(*executable->host, *instance)
                              : nullptr),
        buffers(executable->ports.size()),
        underflows(executable->ports.size()) {}

  std::shared_ptr<const ExecutableState> executable;
  std::unique_ptr<Instance> instance;
  std::unique_ptr<HostInstance> host;  ///< Null unless steps fell back.
  std::vector<Buffer> buffers;         ///< By port.
  bool is_bound = false;               ///< The instance knows the current buffers.

  std::vector<bool> underflows;          ///< By port: what it was set to is too small for f16.
  std::unique_ptr<ContextState> in_f32;  ///< Takes the runs that do not fit f16.

  std::size_t find(std::string_view name) const {
    const std::vector<Port>& ports = executable->ports;
    const auto port = std::ranges::find(ports, name, &Port::name);
    if (port != ports.end()) return port - ports.begin();
    std::vector<std::string> names(ports.size());
    std::ranges::transform(ports, names.begin(), &Port::name);
    reject("the graph has no input, state or output '{}'; it has {}", name, fmt::join(names, ", "));
  }

  /// An output comes before an input of the same name.
  std::size_t find_result(std::string_view name) const {
    const std::vector<Port>& ports = executable->ports;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (ports[i].kind == PortKind::output && ports[i].name == name) return i;
    }
    return find(name);
  }

  const Port& port(std::string_view name) const { return executable->ports[find(name)]; }

  const Buffer& buffer(std::size_t index) {
    if (!buffers[index]) buffers[index] = Buffer(executable->device, executable->ports[index].type);
    return buffers[index];
  }

  void bind_instance() {
    const std::vector<Port>& ports = executable->ports;
    std::vector<Memory*> memory;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (!buffers[i] && ports[i].kind == PortKind::input) {
        reject("input '{}', a {}, has not been set", ports[i].name, to_string(ports[i].type));
      }
      Memory* block = &buffer(i).memory();
      for (std::size_t twin = 0; twin < i; ++twin) {
        const bool are_inputs =
            ports[i].kind == PortKind::input && ports[twin].kind == PortKind::input;
        if (are_inputs || !overlap(*block, *memory[twin])) continue;
        reject("'{}' and '{}' are bound to one buffer, which only inputs may share",
               ports[twin].name, ports[i].name);
      }
      memory.push_back(block);
    }
    instance->bind(memory);
    if (host) host->bind();
    is_bound = true;
    if (in_f32) in_f32->use(buffers);
  }

  void use(const std::vector<Buffer>& others) {
    buffers = others;
    is_bound = false;
  }

  void restore_states() {
    const std::vector<compile::Storage>& storages = executable->program.storages;
    for (compile::StorageId id = 0; id < std::ssize(storages); ++id) {
      if (storages[id].backup_of == compile::no_storage) continue;
      std::vector<std::byte> bytes(storages[id].type.bytes());
      instance->download(id, 0, bytes);
      instance->wait();
      buffers[storages[id].backup_of].memory().write(bytes);
    }
  }

  void run_in_f32() {
    instance->wait();
    if (!in_f32) {
      in_f32 = std::make_unique<ContextState>(executable->in_f32());
      in_f32->use(buffers);
    }
    in_f32->execute();
  }

  /// Times the steps too, unless `milliseconds` is empty.
  void execute(std::span<double> milliseconds = {}) {
    if (!is_bound) bind_instance();
    if (std::ranges::count(underflows, true) > 0) return run_in_f32();
    try {
      const std::vector<compile::Segment>& segments = executable->program.segments;
      for (int segment = 0; segment < std::ssize(segments); ++segment) {
        if (segments[segment].on_host) {
          host->run(segment, milliseconds);
        } else if (milliseconds.empty()) {
          instance->run(segment);
        } else {
          instance->run_timed(segment, milliseconds);
        }
      }
    } catch (const RangeFault&) {
      restore_states();
      run_in_f32();
    } catch (const IndexFault& fault) {
      reject("an index or length is out of range in step {} ({}){}", fault.step,
             compile::summarise(executable->program.steps[fault.step]), operand_names(fault.step));
    }
  }

  std::string operand_names(int step) const {
    const compile::Program& program = executable->program;
    std::string names;
    const auto note = [&](const compile::View& view) {
      const compile::Storage& storage = program.storages[view.storage];
      if (storage.name.empty()) return;
      names += fmt::format("{}{} {}", names.empty() ? ", which uses " : ", ", storage.name,
                           to_string(storage.type.shape));
    };
    compile::for_each_read(program.steps[step], note);
    compile::for_each_write(program.steps[step], note);
    return names;
  }
};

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
  if (buffer.memory_.use_count() > 1) return buffer.memory().write(bytes);
  state_->instance->stage(buffer.memory(), bytes);
}

void Context::run() { state_->execute(); }

Array Context::read(std::string_view name) {
  const TensorType& type = state_->executable->ports[state_->find_result(name)].type;
  Array values(type.dtype, type.shape);
  read_bytes(name, type.dtype, values.mutable_bytes());
  return values;
}

void Context::read_bytes(std::string_view name, DType dtype, std::span<std::byte> bytes) {
  const std::size_t index = state_->find_result(name);
  require_elements(state_->executable->ports[index], dtype, bytes.size());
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
  }
  return profile;
}

}  // namespace warploom
