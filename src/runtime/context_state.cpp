#include "runtime/context_state.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "compile/report.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

/// Borrowed blocks may share bytes without being one object.
bool overlap(const Memory& a, const Memory& b) {
  const auto x = reinterpret_cast<std::uintptr_t>(a.pointer());
  const auto y = reinterpret_cast<std::uintptr_t>(b.pointer());
  return &a == &b || (x != 0 && y != 0 && x < y + b.size() && y < x + a.size());
}

}  // namespace

ContextState::ContextState(std::shared_ptr<const ExecutableState> compiled, Memory* scratch)
    : executable(std::move(compiled)),
      claim(scratch != nullptr
                ? nullptr
                : executable->device.state().memory.claim(executable->program.arena_bytes)),
      instance(scratch != nullptr ? executable->module->instantiate_in(*scratch)
                                  : executable->module->instantiate()),
      host(executable->host ? std::make_unique<HostInstance>(*executable->host, *instance)
                            : nullptr),
      buffers(executable->ports.size()),
      underflows(executable->ports.size()) {}

// The instance waits for queued runs, and so goes before the buffers that they use.
ContextState::~ContextState() {
  host.reset();
  instance.reset();
}

std::size_t ContextState::find(std::string_view name) const {
  const std::vector<Port>& ports = executable->ports;
  const auto port = std::ranges::find(ports, name, &Port::name);
  if (port != ports.end()) return port - ports.begin();
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  reject("the graph has no input, state or output '{}'; it has {}", name, fmt::join(names, ", "));
}

std::size_t ContextState::find_result(std::string_view name) const {
  const std::vector<Port>& ports = executable->ports;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].kind == PortKind::output && ports[i].name == name) return i;
  }
  return find(name);
}

const Buffer& ContextState::buffer(std::size_t index) {
  if (!buffers[index]) buffers[index] = Buffer(executable->device, executable->ports[index].type);
  return buffers[index];
}

void ContextState::bind_instance() {
  const std::vector<Port>& ports = executable->ports;
  std::vector<Memory*> memory;
  bool has_writes = false;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!buffers[i] && ports[i].kind == PortKind::input && ports[i].type.bytes() > 0) {
      reject("input '{}', a {}, has not been set", ports[i].name, to_string(ports[i].type));
    }
    Memory* block = &buffer(i).memory();
    // Outputs come last, so many inputs cost no more than a pass for each of those.
    has_writes = has_writes || ports[i].kind != PortKind::input;
    for (std::size_t twin = 0; has_writes && twin < i; ++twin) {
      const bool are_inputs =
          ports[i].kind == PortKind::input && ports[twin].kind == PortKind::input;
      if (are_inputs || !overlap(*block, *memory[twin])) continue;
      reject("'{}' and '{}' are bound to one buffer, which only inputs may share", ports[twin].name,
             ports[i].name);
    }
    memory.push_back(block);
  }
  instance->bind(memory);
  if (host) host->bind();
  is_bound = true;
  if (in_f32_) in_f32_->use(buffers);
}

void ContextState::use(const std::vector<Buffer>& others) {
  buffers = others;
  is_bound = false;
}

void ContextState::restore_states() {
  const std::vector<compile::Storage>& storages = executable->program.storages;
  for (compile::StorageId id = 0; id < std::ssize(storages); ++id) {
    if (storages[id].backup_of == compile::no_storage) continue;
    std::vector<std::byte> bytes(storages[id].type.bytes());
    instance->download(id, 0, bytes);
    instance->wait();
    buffers[storages[id].backup_of].memory().write(bytes);
  }
}

void ContextState::run_in_f32() {
  instance->wait();
  if (!in_f32_) {
    in_f32_ = std::make_unique<ContextState>(executable->in_f32());
    in_f32_->use(buffers);
  }
  in_f32_->execute();
}

void ContextState::execute(std::span<double> milliseconds) {
  if (!is_bound) bind_instance();
  if (std::ranges::count(underflows, true) > 0) return run_in_f32();
  try {
    const std::vector<compile::Segment>& segments = executable->program.segments;
    for (int segment = 0; segment < std::ssize(segments); ++segment) {
      if (segments[segment].on_host) {
        host->run(segment, milliseconds);
      } else if (!milliseconds.empty()) {
        instance->run_timed(segment, milliseconds);
      } else if (segment + 1 < std::ssize(segments)) {
        instance->start(segment);  // The host segment waits for it and for its copies at once.
      } else {
        instance->run(segment);
      }
    }
  } catch (const RangeFault&) {
    restore_states();
    run_in_f32();
  } catch (const IndexFault& fault) {
    reject_fault(executable->program, fault);
  }
}

Event ContextState::submit(std::optional<void*> stream) {
  if (!is_bound) bind_instance();
  // These need the host in the middle, or at the end.
  if (host || executable->program.is_guarded) {
    if (stream) instance->follow(*stream);
    execute();
    return {};
  }
  try {
    pending.executable_ = executable;
    pending.fence_ = instance->submit(0, stream);
  } catch (const IndexFault& fault) {
    reject_fault(executable->program, fault);
  }
  return pending;
}

void reject_fault(const compile::Program& program, const IndexFault& fault) {
  std::string names;
  const auto note = [&](const compile::View& view) {
    const compile::Storage& storage = program.storages[view.storage];
    if (storage.name.empty()) return;
    names += fmt::format("{}{} {}", names.empty() ? ", which uses " : ", ", storage.name,
                         to_string(storage.type.shape));
  };
  const compile::Kernel& step = program.steps[fault.step];
  compile::for_each_read(step, note);
  compile::for_each_write(step, note);
  reject("an index or length is out of range in step {} ({}){}", fault.step,
         compile::summarise(step), names);
}

}  // namespace warploom::runtime
