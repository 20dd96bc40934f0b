#include "backends/cpu/cpu_backend.h"

#include <fmt/format.h>

#include "backends/cpu/byte_matmul.h"
#include "backends/cpu/module.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/quantised_packing.h"
#include "backends/cpu/simd/byte_loops.h"
#include "base/cpus.h"
#include "base/fail.h"
#include "base/free_memory.h"
#include "base/machine.h"

namespace warploom {
namespace cpu {
namespace {

std::int64_t l2_cache_or_guess() {
  const auto bytes = static_cast<std::int64_t>(l2_cache_bytes());
  return bytes > 0 ? bytes : 512 << 10;
}

constexpr int most_threads = 4096;

int thread_count(const DeviceOptions& options) {
  if (options.threads < 0 || options.threads > most_threads) {
    reject("threads must be from 1 to {}, or 0 for as many as are available, but is {}",
           most_threads, options.threads);
  }
  return options.threads > 0 ? options.threads : usable_cpus();
}

class CpuBackend final : public runtime::Backend {
 public:
  CpuBackend(const SimdLoops& loops, int threads, std::chrono::microseconds spin_time)
      : machine_{loops, threads, l2_cache_or_guess()},
        pool_(threads, spin_time),
        info_{.name = "cpu",
              .description = fmt::format("{}, {}, {} thread{}", cpu_name(), loops.name, threads,
                                         threads == 1 ? "" : "s"),
              .memory_bytes = total_memory_bytes()} {}

  bool prefers_half() const override { return false; }
  bool mixes_operand_types() const override { return true; }
  bool multiplies_bytes() const override { return true; }
  bool has_byte_dot_products() const override { return machine_.loops.bytes->has_dot_products; }
  bool loops_over_rows() const override { return true; }
  compile::Choosing choosing() const override { return compile::Choosing::groups; }
  bool rounds_activations() const override { return true; }
  bool packs_weights() const override { return true; }
  bool accepts_attention(std::int64_t /*d*/, std::int64_t /*e*/, bool /*is_paged*/) const override {
    return true;
  }

  /// A prologue would be computed again for each block of columns; a region computes it once.
  bool accepts(const compile::MatmulKernel& kernel,
               const compile::Program& program) const override {
    // Quantised weights are multiplied only in packed form, which is for whole weights.
    if (is_quantised(kernel.rhs.dtype) && !compile::covers_storage(kernel.rhs, program))
      return false;
    return !kernel.prologue && kernel.parts <= 2;
  }

  bool runs(const compile::Kernel& /*step*/, const compile::Program& /*program*/) const override {
    return true;
  }

  std::string implementation(const compile::Kernel& step,
                             const compile::Program& program) const override {
    return kernel_name(step, program, machine_);
  }

  const DeviceInfo& info() const override { return info_; }
  bool is_host() const override { return true; }

  std::size_t free_bytes() const override { return available_memory_bytes(); }

  std::shared_ptr<runtime::Memory> borrow(void* address, std::size_t bytes) override {
    return std::make_shared<HostMemory>(std::span(static_cast<std::byte*>(address), bytes));
  }

  std::shared_ptr<runtime::Memory> allocate(std::size_t bytes) override {
    const auto memory = std::make_shared<HostMemory>(bytes);
    memory->avoid_huge_pages();
    return memory;
  }

  bool shares_scratch() const override { return true; }

  std::shared_ptr<runtime::Memory> allocate_scratch(std::size_t bytes) override {
    return std::make_shared<HostMemory>(bytes);
  }

  std::shared_ptr<runtime::Memory> load_weight(const Array& weight,
                                               compile::WeightForm form) override {
    if (form.packed && is_quantised(weight.dtype())) {
      return pack_quantised(weight, form.parts, machine_, pool_);
    }
    if (form.packed && weight.dtype() == DType::i8) {
      return pack_bytes(weight, form.parts, machine_, pool_);
    }
    if (form.packed) return pack_weight(weight, form.parts, machine_, pool_);
    return std::make_shared<HostMemory>(weight);
  }

  std::unique_ptr<runtime::Module> load(const compile::Program& program,
                                        std::span<runtime::Memory* const> weights) override {
    return load_module(program, weights, machine_, pool_);
  }

 private:
  Machine machine_;
  ThreadPool pool_;
  DeviceInfo info_;
};

std::unique_ptr<runtime::Backend> open_fastest(const DeviceOptions& options,
                                               std::chrono::microseconds spin_time) {
  const std::vector<SimdLoops> loops = supported_loops();
  if (loops.empty()) {
    fail(
        ErrorKind::device,
        "this CPU lacks SSSE3, the least that Warploom needs; in a virtual machine, choose a newer "
        "CPU model or pass the host's through");
  }
  return std::make_unique<CpuBackend>(loops.front(), thread_count(options), spin_time);
}

}  // namespace

std::vector<std::string> supported_simd_targets() {
  std::vector<std::string> names;
  for (const SimdLoops& loops : supported_loops()) names.emplace_back(loops.name);
  return names;
}

std::unique_ptr<runtime::Backend> open_backend(const DeviceOptions& options,
                                               std::string_view simd_target) {
  for (const SimdLoops& loops : supported_loops()) {
    if (loops.name == simd_target)
      return std::make_unique<CpuBackend>(loops, thread_count(options),
                                          ThreadPool::usual_spin_time);
  }
  fail(ErrorKind::device, "this CPU has no SIMD target '{}'; it has: {}", simd_target,
       fmt::join(supported_simd_targets(), ", "));
}

}  // namespace cpu

std::unique_ptr<runtime::Backend> runtime::open_cpu_backend(const DeviceOptions& options) {
  return cpu::open_fastest(options, cpu::ThreadPool::usual_spin_time);
}

std::unique_ptr<runtime::Backend> runtime::open_cpu_beside_gpu(const DeviceOptions& options) {
  return cpu::open_fastest(options, std::chrono::milliseconds(3));
}

}  // namespace warploom
