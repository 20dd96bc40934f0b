#include "runtime/context_pool.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "runtime/context_state.h"
#include "runtime/device_state.h"

namespace warploom::runtime {
namespace {

// What a device's own allocations are aligned to.
constexpr std::int64_t alignment = 256;

// A context in shared memory holds little more than a recorded list of launches.
constexpr std::size_t max_shared_contexts = 16, max_own_contexts = 2;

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
      // Kernels never store to an input.
      address = const_cast<std::byte*>(values.at(name).bytes().data());
    } else {
      results[name] = kind == PortKind::state ? values.at(name) : Array(type.dtype, type.shape);
      address = results[name].mutable_bytes().data();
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
    if (port.kind != PortKind::output) context.set(port.name, values.at(port.name));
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

ContextPool::Entry& ContextPool::Worker::entry_for(
    const std::shared_ptr<const ExecutableState>& program, bool borrows) {
  const auto known = std::ranges::find_if(entries, [&](const Entry& entry) {
    return entry.context.state_->executable == program && entry.borrows == borrows;
  });
  if (known != entries.end()) {
    entries.splice(entries.begin(), entries, known);
    return *known;
  }
  Backend& backend = *program->device.state().backend;
  const bool shares = backend.shares_scratch();
  if (entries.size() >= (shares ? max_shared_contexts : max_own_contexts)) entries.pop_back();
  if (!shares) {
    return entries.emplace_front(Entry{Context(std::make_unique<ContextState>(program)), borrows});
  }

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
    scratch = backend.allocate_scratch(room);
  }
  auto context = std::make_unique<ContextState>(program, scratch.get());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const TensorType& type = ports[i].type;
    if (type.bytes() == 0) continue;
    void* address = static_cast<std::byte*>(scratch->pointer()) + offset;
    context->buffers[i] = Buffer::borrow(program->device, type, address);
    offset += aligned(type.bytes());
  }
  return entries.emplace_front(Entry{Context(std::move(context)), borrows});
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

NamedArrays ContextPool::run(const std::shared_ptr<const ExecutableState>& program,
                             const NamedArrays& values, Profile* profile) {
  std::list<Worker> taken = take_worker();
  taken.front().retire(/*waits=*/true);
  Context& context = taken.front().entry_for(program, /*borrows=*/false).context;
  NamedArrays results = program->device.state().backend->is_host()
                            ? run_in_place(*context.state_, values)
                            : run_on_copies(context, *program, values);
  if (profile != nullptr)
    std::ranges::move(context.profile(profile->runs), std::back_inserter(profile->kernels));
  give_back(taken);
  return results;
}

Event ContextPool::submit(const std::shared_ptr<const ExecutableState>& program,
                          std::span<const FunctionPort> ports, std::span<void* const> addresses,
                          void* stream) {
  std::list<Worker> taken = take_worker();
  Worker& worker = taken.front();
  // Only a stream's own order keeps the runs that share the scratch memory apart.
  worker.retire(/*waits=*/std::exchange(worker.stream, stream) != stream);
  Entry& entry = worker.entry_for(program, /*borrows=*/true);
  if (entry.places.empty()) entry.places = places_of(program->ports, ports);
  ContextState& context = *entry.context.state_;
  for (std::size_t i = 0; i < entry.places.size(); ++i) {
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
