#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/executable_state.h"

namespace warploom::runtime {

/// Throws the error that names the step and its operands.
[[noreturn]] void reject_fault(const compile::Program& program, const IndexFault& fault);

/// What a Context is a handle to.
struct ContextState {
  /// With `scratch`, it works in that; see Module::instantiate_in.
  explicit ContextState(std::shared_ptr<const ExecutableState> compiled, Memory* scratch = nullptr);

  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;
  ~ContextState();

  /// The index of a port. An input comes before an output of the same name.
  std::size_t find(std::string_view name) const;
  /// The other way round.
  std::size_t find_result(std::string_view name) const;
  const Port& port(std::string_view name) const { return executable->ports[find(name)]; }

  /// Allocated on first use.
  const Buffer& buffer(std::size_t index);

  /// Times the steps too, unless `milliseconds` is empty.
  void execute(std::span<double> milliseconds = {});

  Event submit(std::optional<void*> stream);

  std::shared_ptr<const ExecutableState> executable;
  std::shared_ptr<void> claim;  ///< On the device's memory, for the instance's arena.
  std::unique_ptr<Instance> instance;
  std::unique_ptr<HostInstance> host;  ///< Null unless steps fell back.
  std::vector<Buffer> buffers;         ///< By port.
  bool is_bound = false;               ///< The instance knows the current buffers.
  std::vector<bool> underflows;        ///< By port: what it was set to is too small for f16.
  Event pending;                       ///< The latest run that was queued.

 private:
  void bind_instance();
  void use(const std::vector<Buffer>& others);
  void restore_states();
  void run_in_f32();

  std::unique_ptr<ContextState> in_f32_;  ///< Takes the runs that do not fit f16.
};

}  // namespace warploom::runtime
