#include "backends/cpu/module.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "backends/cpu/attention.h"
#include "backends/cpu/byte_matmul.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/packed_lookup.h"
#include "backends/cpu/quantised_matmul.h"
#include "backends/cpu/region.h"
#include "backends/cpu/routines.h"
#include "backends/cpu/winograd.h"
#include "base/arithmetic.h"
#include "base/free_memory.h"

namespace warploom::cpu {
namespace {

using compile::Program;
using compile::StorageKind;

/// The runtime hands a backend only memory that the same backend made.
std::byte* data_of(runtime::Memory* memory) {
  return memory != nullptr ? static_cast<HostMemory*>(memory)->data() : nullptr;
}

bool has_packed_rhs(const compile::MatmulKernel& kernel, const Program& program) {
  return program.storages[kernel.rhs.storage].form.packed;
}

std::unique_ptr<Thunk> plan_step(const compile::Kernel& step, const Program& program,
                                 std::span<runtime::Memory* const> weights,
                                 const Machine& machine) {
  if (const auto* region = std::get_if<compile::RegionKernel>(&step)) {
    const auto looks_up = [](const compile::Instr& instr) {
      return !instr.access.subscripts.empty();
    };
    if (std::ranges::none_of(region->expr.instrs, looks_up))
      return plan_region(*region, program, machine);
    return plan_region(with_packed_lookups(*region, program, weights), program, machine);
  }
  if (const auto* matmul = std::get_if<compile::MatmulKernel>(&step)) {
    if (is_quantised(matmul->rhs.dtype)) return plan_quantised_matmul(*matmul, machine);
    if (matmul->rhs.dtype == DType::i8) {
      const bool is_packed = has_packed_rhs(*matmul, program);
      return plan_byte_matmul(*matmul, is_packed ? weights[matmul->rhs.storage] : nullptr, machine);
    }
    if (!has_packed_rhs(*matmul, program)) return plan_matmul(*matmul, nullptr, machine);
    const auto* weight = static_cast<const PackedWeight*>(weights[matmul->rhs.storage]);
    if (suits_winograd(*matmul)) return plan_winograd(*matmul, weight->layout(), machine);
    return plan_matmul(*matmul, &weight->layout(), machine);
  }
  if (const auto* routine = std::get_if<compile::RoutineKernel>(&step)) {
    return plan_routine(*routine, machine);
  }
  const auto& attention = std::get<compile::AttentionKernel>(step);
  if (has_few_queries(attention, machine)) return plan_few_query_attention(attention, machine);
  return plan_tiled_attention(attention, attends_in_words(attention, program, machine), machine);
}

/// On all threads, since a function does this for each new size.
std::vector<std::unique_ptr<Thunk>> plan_steps(const Program& program,
                                               std::span<runtime::Memory* const> weights,
                                               const Machine& machine, ThreadPool& pool) {
  constexpr std::int64_t steps_per_task = 32;
  const std::int64_t count = std::ssize(program.steps);
  std::vector<std::unique_ptr<Thunk>> thunks(count);
  std::vector<std::exception_ptr> errors(ceil_div(count, steps_per_task));
  pool.run(std::ssize(errors), [&](std::int64_t task, int /*thread*/) {
    try {
      for (std::int64_t step = task * steps_per_task;
           step < std::min(count, (task + 1) * steps_per_task); ++step) {
        if (!program.is_on_host(static_cast<int>(step)))
          thunks[step] = plan_step(program.steps[step], program, weights, machine);
      }
    } catch (...) {
      errors[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return thunks;
}

class CpuModule final : public runtime::Module {
 public:
  CpuModule(const Program& program, std::span<runtime::Memory* const> weights,
            const Machine& machine, ThreadPool& pool)
      : program_(program), pool_(pool), weights_(program.storages.size()) {
    std::ranges::transform(weights, weights_.begin(), data_of);
    thunks_ = plan_steps(program, weights, machine, pool);
    for (const std::unique_ptr<Thunk>& thunk : thunks_) {
      if (!thunk) continue;
      thread_bytes_ = std::max(thread_bytes_, thunk->thread_workspace_bytes());
      shared_bytes_ = std::max(shared_bytes_, thunk->shared_workspace_bytes());
    }
  }

  std::size_t workspace_bytes() const override {
    return shared_bytes_ + pool_.threads() * thread_bytes_;
  }

  std::unique_ptr<runtime::Instance> instantiate() const override;
  std::unique_ptr<runtime::Instance> instantiate_in(runtime::Memory& scratch) const override;

 private:
  friend class CpuInstance;

  const Program& program_;
  ThreadPool& pool_;
  std::vector<std::byte*> weights_;
  std::vector<std::unique_ptr<Thunk>> thunks_;
  std::size_t thread_bytes_ = 0;
  std::size_t shared_bytes_ = 0;
};

class CpuInstance final : public runtime::Instance {
 public:
  /// Without `scratch`, it has its own.
  CpuInstance(const CpuModule& module, std::byte* scratch)
      : module_(module),
        own_scratch_(scratch != nullptr ? 0
                                        : module.program_.arena_bytes + module.workspace_bytes()),
        arena_(scratch != nullptr ? scratch : own_scratch_.data()),
        workspace_(arena_ + module.program_.arena_bytes),
        storages_(module.weights_),
        frame_{.pool = &module.pool_,
               .storages = storages_,
               .shared_workspace = workspace_ + module.pool_.threads() * module.thread_bytes_,
               .thread_workspaces = workspace_,
               .thread_workspace_bytes = module.thread_bytes_} {
    for (std::size_t id = 0; id < storages_.size(); ++id) {
      const compile::Storage& storage = module.program_.storages[id];
      if (storage.kind == StorageKind::scratch) storages_[id] = arena_ + storage.offset;
    }
  }

  void bind(std::span<runtime::Memory* const> ports) override {
    for (std::size_t id = 0; id < ports.size(); ++id) {
      if (ports[id] != nullptr) storages_[id] = data_of(ports[id]);
    }
  }

  void run(int segment) override {
    const compile::Segment& steps = module_.program_.segments[segment];
    for (int step = steps.begin; step < steps.end; ++step) run_step(step);
  }

  void run_timed(int segment, std::span<double> milliseconds) override {
    using Clock = std::chrono::steady_clock;
    const compile::Segment& steps = module_.program_.segments[segment];
    for (int step = steps.begin; step < steps.end; ++step) {
      const Clock::time_point start = Clock::now();
      run_step(step);
      milliseconds[step] = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    }
  }

  std::byte* map(compile::StorageId storage) override { return storages_[storage]; }

  void download(compile::StorageId storage, std::size_t offset,
                std::span<std::byte> bytes) override {
    std::copy_n(storages_[storage] + offset, bytes.size(), bytes.data());
  }

  void upload(compile::StorageId storage, std::size_t offset,
              std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, storages_[storage] + offset);
  }

 private:
  void run_step(int step) const {
    if (!module_.thunks_[step]->run(frame_)) throw runtime::IndexFault{step};
  }

  const CpuModule& module_;
  HostBlock own_scratch_;
  std::byte* arena_;
  std::byte* workspace_;
  std::vector<std::byte*> storages_;
  Frame frame_;
};

std::unique_ptr<runtime::Instance> CpuModule::instantiate() const {
  // Nothing touches these until a run, so each block alone might seem to fit.
  std::size_t bytes = program_.arena_bytes + workspace_bytes();
  for (const compile::Storage& storage : program_.storages) {
    if (storage.kind == StorageKind::output) bytes += storage.type.bytes();
  }
  require_host_memory(bytes);
  return std::make_unique<CpuInstance>(*this, nullptr);
}

std::unique_ptr<runtime::Instance> CpuModule::instantiate_in(runtime::Memory& scratch) const {
  return std::make_unique<CpuInstance>(*this, data_of(&scratch));
}

}  // namespace

std::unique_ptr<runtime::Module> load_module(const Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             const Machine& machine, ThreadPool& pool) {
  return std::make_unique<CpuModule>(program, weights, machine, pool);
}

std::string kernel_name(const compile::Kernel& step, const Program& program,
                        const Machine& machine) {
  if (const auto* matmul = std::get_if<compile::MatmulKernel>(&step)) {
    if (is_quantised(matmul->rhs.dtype)) return "quantised matmul";
    if (matmul->rhs.dtype == DType::i8) return "integer matmul";
    if (!has_packed_rhs(*matmul, program)) return "blocked matmul";
    if (suits_winograd(*matmul)) return "Winograd convolution";
    return has_few_rows(*matmul) ? "few-row matmul" : "packed matmul";
  }
  if (const auto* attention = std::get_if<compile::AttentionKernel>(&step)) {
    if (has_few_queries(*attention, machine)) return "few-query attention";
    return attends_in_words(*attention, program, machine) ? "integer attention" : "tiled attention";
  }
  const auto* routine = std::get_if<compile::RoutineKernel>(&step);
  return routine != nullptr ? routine_name(*routine) : "tiled region";
}

}  // namespace warploom::cpu
