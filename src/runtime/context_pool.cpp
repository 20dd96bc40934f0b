#include "runtime/context_pool.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/host_block.h"
#include "runtime/context_state.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

// What a device's own allocations are aligned to.
constexpr std::int64_t alignment = 256;

// A context in shared memory holds little more than a recorded list of launches.
constexpr std::size_t max_shared_contexts = 16, max_own_contexts = 2;
constexpr std::size_t max_kept_bytes = 64 << 20;

std::size_t aligned(std::size_t bytes) {
  return round_up(static_cast<std::int64_t>(bytes), alignment);
}

/// The CPU works in the arrays themselves.
NamedArrays run_in_place(ContextState& context, const NamedArrays& values) {
  const ExecutableState& program = *context.executable;
  NamedArrays results;
  for (std::size_t i = 0; i < program.ports.size(); ++i) {
    const auto& [name, kind, type] = program.ports[i];
    void* address = nullptr;
    if (kind == PortKind::input) {
      if (!values.contains(name)) continue;
      // Kernels never store to an input.
      address = const_cast<std::byte*>(values.at(name).bytes().data());
    } else {
      results[name] = kind == PortKind::state ? values.at(name) : Array(type.dtype, type.shape);
      address = results[name].mutable_bytes().data();
      if (kind == PortKind::output) touch_pages(address, type.bytes());
    }
    if (type.bytes() > 0) context.buffers[i] = Buffer::borrow(program.device, type, address);
  }
  context.is_bound = false;
  context.execute();
  return results;
}

NamedArrays run_on_copies(Context& context, const ExecutableState& program,
                          const NamedArrays& values) {
  for (const Port& port : program.ports) {
    if (port.kind != PortKind::output && values.contains(port.name))
      context.set(port.name, values.at(port.name));
  }
  context.run();
  NamedArrays results;
  for (const Port& port : program.ports) {
    if (port.kind != PortKind::input) results.emplace(port.name, context.read(port.name));
  }
  return results;
}

std::vector<std::size_t> places_of(std::span<const Port> wanted,
                                   std::span<const FunctionPort> all) {
  std::vector<std::size_t> places;
  for (const Port& port : wanted) {
    const auto matches = [&](const FunctionPort& other) {
      return other.kind == port.kind && other.name == port.name;
    };
    places.push_back(std::ranges::find_if(all, matches) - all.begin());
  }
  return places;
}

}  // namespace

ContextPool::Entry& ContextPool::Worker::entry_for(const Work& work, bool borrows) {
  const auto known = std::ranges::find_if(entries, [&](const Entry& entry) {
    return entry.context.state_->executable == work.program && entry.borrows == borrows;
  });
  if (known != entries.end()) {
    entries.splice(entries.begin(), entries, known);
    return *known;
  }
  Entry entry{Context(new_context(work.program, borrows)), borrows};
  if (work.once) keep_outputs(work.once(), entry);
  return entries.emplace_front(std::move(entry));
}

std::unique_ptr<ContextState> ContextPool::Worker::new_context(
    const std::shared_ptr<const ExecutableState>& program, bool borrows) {
  Backend& backend = *program->device.state().backend;
  const bool shares = backend.shares_scratch();
  if (entries.size() >= (shares ? max_shared_contexts : max_own_contexts)) entries.pop_back();
  if (!shares) return std::make_unique<ContextState>(program);

  // A GPU's ports lie after the arena, so that their addresses last and launches can be replayed.
  const std::span<const Port> ports =
      backend.is_host() || borrows ? std::span<const Port>() : program->ports;
  std::size_t offset = aligned(program->program.arena_bytes + program->module->workspace_bytes());
  std::size_t bytes = offset;
  for (const Port& port : ports) bytes += aligned(port.type.bytes());
  if (!scratch || scratch->size() < bytes) {
    // With room to spare, sizes that creep upwards seldom have to start again.
    const std::size_t room =
        scratch ? std::max(bytes, scratch->size() + scratch->size() / 4) : bytes;
    entries.clear();
    scratch.reset();
    scratch = program->device.state().memory.allocate(
        room - program->module->workspace_bytes(), [&] { return backend.allocate_scratch(room); });
  }
  auto context = std::make_unique<ContextState>(program, scratch.get());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const TensorType& type = ports[i].type;
    if (type.bytes() == 0) continue;
    void* address = static_cast<std::byte*>(scratch->pointer()) + offset;
    context->buffers[i] = Buffer::borrow(program->device, type, address);
    offset += aligned(type.bytes());
  }
  return context;
}

/// The contexts of other sizes give way if they keep much.
void ContextPool::Worker::keep_outputs(const std::shared_ptr<const ExecutableState>& once,
                                       Entry& entry) {
  Context maker(std::make_unique<ContextState>(once));
  maker.run();
  for (const Port& port : once->ports) {
    entry.context.bind(port.name, maker.buffer(port.name));
    entry.kept_bytes += port.type.bytes();
  }
  std::size_t bytes = entry.kept_bytes;
  entries.remove_if([&](const Entry& other) {
    bytes += other.kept_bytes;
    return other.kept_bytes > 0 && bytes > max_kept_bytes;
  });
}

void ContextPool::Worker::retire(bool waits) {
  for (; !queued.empty() && (waits || queued.front().is_done()); queued.pop_front()) {
    queued.front().wait();
  }
}

std::list<ContextPool::Worker> ContextPool::take_worker() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) idle_.emplace_back();
  std::list<Worker> taken;
  taken.splice(taken.begin(), idle_, idle_.begin());
  return taken;
}

void ContextPool::give_back(std::list<Worker>& taken) {
  const std::scoped_lock lock(mutex_);
  idle_.splice(idle_.begin(), taken);
}

NamedArrays ContextPool::run(const Work& work, const NamedArrays& values, Profile* profile) {
  const auto& program = work.program;
  std::list<Worker> taken = take_worker();
  taken.front().retire(/*waits=*/true);
  Context& context = taken.front().entry_for(work, /*borrows=*/false).context;
  NamedArrays results = program->device.state().backend->is_host()
                            ? run_in_place(*context.state_, values)
                            : run_on_copies(context, *program, values);
  if (profile != nullptr)
    std::ranges::move(context.profile(profile->runs), std::back_inserter(profile->kernels));
  give_back(taken);
  return results;
}

Event ContextPool::submit(const Work& work, std::span<const FunctionPort> ports,
                          std::span<void* const> addresses, void* stream) {
  std::list<Worker> taken = take_worker();
  Worker& worker = taken.front();
  const auto& program = work.program;
  // Only a stream's own order keeps the runs that share the scratch memory apart.
  worker.retire(/*waits=*/std::exchange(worker.stream, stream) != stream);
  Entry& entry = worker.entry_for(work, /*borrows=*/true);
  if (entry.places.empty()) entry.places = places_of(program->ports, ports);
  ContextState& context = *entry.context.state_;
  for (std::size_t i = 0; i < entry.places.size(); ++i) {
    if (entry.places[i] == ports.size()) continue;  // An output of `once`.
    void* address = addresses[entry.places[i]];
    const TensorType& type = program->ports[i].type;
    Buffer& buffer = context.buffers[i];
    if ((buffer && buffer.address() == address) || type.bytes() == 0) continue;
    buffer = Buffer::borrow(program->device, type, address);
    context.is_bound = false;
  }
  Event event = worker.queued.emplace_back(context.submit(stream));
  give_back(taken);
  return event;
}

}  // namespace warploom::runtime
