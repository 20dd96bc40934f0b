// The plug-in's entry point.

#include "backends/cuda/kernel_choice.h"
#include "backends/cuda/matrix_scan.h"
#include "backends/cuda/module.h"
#include "backends/cuda/routines.h"
#include "backends/cuda/staging.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using namespace compile;

class CudaBackend final : public runtime::Backend {
 public:
  CudaBackend(int index, const DeviceOptions& options)
      : gpu_(std::make_shared<Gpu>(index)),
        kernels_(std::make_unique<KernelChoice>(gpu_, options)),
        staging_(std::make_unique<Staging>()) {}

  ~CudaBackend() override {
    const Gpu::Scope scope(*gpu_);
    kernels_.reset();
    staging_.reset();
  }

  const DeviceInfo& info() const override { return gpu_->info(); }
  std::string fingerprint() const override {
    return fmt::format("{} as sm_{}", info().description, gpu_->architecture());
  }
  bool prefers_half() const override { return true; }
  bool mixes_operand_types() const override { return false; }
  bool multiplies_fp8() const override { return gpu_->architecture() == 90; }
  Choosing choosing() const override { return Choosing::groups; }
  bool packs_weights() const override { return false; }

  bool accepts_attention(std::int64_t d, std::int64_t e, bool is_paged) const override {
    // Matmuls are faster for wide heads, but would first copy every page of the whole context.
    return std::max(d, e) <= (is_paged ? max_paged_features : max_attention_features);
  }

  bool accepts(const MatmulKernel& matmul, const Program& program) const override {
    return kernels_->accepts(matmul, program);
  }

  bool runs(const Kernel& step, const Program& /*program*/) const override {
    const auto* routine = std::get_if<RoutineKernel>(&step);
    return routine != nullptr ? suits_matrix_scan(*routine) || launch_plan_of(step)
                              : !has_cpu_only_type(step);
  }

  bool guards_stores(const MatmulKernel& matmul) const override {
    return own_matmul_for(matmul, *gpu_) != OwnMatmul::none;
  }

  std::string implementation(const Kernel& step, const Program& program) const override {
    const Gpu::Scope scope(*gpu_);
    return kernels_->describe(step, program);
  }

  std::size_t free_bytes() const override { return gpu_->free_bytes(); }

  std::shared_ptr<runtime::Memory> borrow(void* address, std::size_t bytes) override {
    return std::make_shared<DeviceMemory>(gpu_, address, bytes);
  }

  std::shared_ptr<runtime::Memory> allocate(std::size_t bytes) override {
    auto memory = std::make_shared<DeviceMemory>(gpu_, bytes);
    memory->clear();
    return memory;
  }

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    const Gpu::Scope scope(*gpu_);
    void* block = nullptr;
    if (cuMemHostAlloc(&block, bytes, 0) != CUDA_SUCCESS) return nullptr;
    return {static_cast<std::byte*>(block), [gpu = gpu_](std::byte* data) {
              const Gpu::Scope owner(*gpu);
              cuMemFreeHost(data);
            }};
  }

  std::shared_ptr<runtime::Memory> load_weight(const Array& weight, WeightForm /*form*/) override {
    return load_stacked({&weight, 1});
  }

  bool shares_scratch() const override { return true; }

  bool loads_in_parts() const override { return true; }

  std::shared_ptr<runtime::Memory> load_stacked(std::span<const Array> parts) override {
    std::size_t bytes = 0;
    for (const Array& part : parts) bytes += part.bytes().size();
    // Kernels copy quantised blocks 16 bytes at a time.
    auto memory = std::make_shared<DeviceMemory>(gpu_, round_up(bytes, 16));
    const Gpu::Scope scope(*gpu_);
    CUdeviceptr next = memory->address();
    for (const Array& part : parts) {
      staging_->upload(next, part.bytes());
      next += part.bytes().size();
    }
    return memory;
  }

  void compile_kernels(const Program& program) override {
    const Gpu::Scope scope(*gpu_);
    kernels_->compile(program);
  }

  std::unique_ptr<runtime::Module> load(const Program& program,
                                        std::span<runtime::Memory* const> weights) override {
    const Gpu::Scope scope(*gpu_);
    return make_module(gpu_, lanes_, program, weights, kernels_->make_thunks(program, weights));
  }

 private:
  std::shared_ptr<const Gpu> gpu_;
  Lanes lanes_;
  std::unique_ptr<KernelChoice> kernels_;
  std::unique_ptr<Staging> staging_;
};

std::vector<DeviceInfo> list_gpus() {
  std::vector<DeviceInfo> devices(device_count());
  for (int index = 0; index < std::ssize(devices); ++index) devices[index] = describe_device(index);
  return devices;
}

std::unique_ptr<runtime::Backend> open_gpu(int index, const DeviceOptions& options) {
  return std::make_unique<CudaBackend>(index, options);
}

}  // namespace
}  // namespace warploom::cuda

extern "C" const warploom::runtime::Plugin* warploom_plugin() {
  static constexpr warploom::runtime::Plugin plugin{.list_devices = warploom::cuda::list_gpus,
                                                    .open = warploom::cuda::open_gpu};
  return &plugin;
}
