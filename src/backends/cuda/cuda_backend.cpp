// The plug-in's entry point, and the choice of kernel for each step.

#include "backends/cuda/cublas_matmul.h"
#include "backends/cuda/cudnn_attention.h"
#include "backends/cuda/generators.h"
#include "backends/cuda/matrix_scan.h"
#include "backends/cuda/module.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using namespace compile;

class CudaBackend final : public runtime::Backend {
 public:
  CudaBackend(int index, const DeviceOptions& options)
      : gpu_(std::make_shared<Gpu>(index)),
        libraries_(std::make_unique<Libraries>(gpu_, options)) {}

  ~CudaBackend() override {
    const Gpu::Scope scope(*gpu_);
    libraries_.reset();
  }

  const DeviceInfo& info() const override { return gpu_->info(); }
  bool prefers_half() const override { return true; }
  bool mixes_operand_types() const override { return false; }
  bool multiplies_fp8() const override { return gpu_->architecture() == 90; }
  bool packs_weights() const override { return false; }

  bool accepts_attention(std::int64_t d, std::int64_t e) const override {
    return d <= max_attention_features && e <= max_attention_features;
  }

  bool accepts(const MatmulKernel& matmul, const Program& program) const override {
    return choose_matmul(matmul, program) != MatmulChoice::none;
  }

  bool runs(const Kernel& step, const Program& /*program*/) const override {
    const auto* routine = std::get_if<RoutineKernel>(&step);
    return routine == nullptr || suits_matrix_scan(*routine);
  }

  std::string implementation(const Kernel& step, const Program& program) const override {
    if (const auto* matmul = std::get_if<MatmulKernel>(&step)) {
      const MatmulChoice choice = choose_matmul(*matmul, program);
      if (choice == MatmulChoice::hopper) return describe_hopper_matmul(*matmul, *gpu_);
      return choice == MatmulChoice::few_rows ? "cuda few-row matmul" : "cuBLASLt";
    }
    if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
      const Gpu::Scope scope(*gpu_);
      if (libraries_->cudnn.make_thunk(*attention)) return "cuDNN";
      return suits_tiled_attention(*attention) ? "cuda tiled attention"
                                               : "cuda streaming attention";
    }
    return std::holds_alternative<RoutineKernel>(step) ? "cuda matrix scan" : "cuda region";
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

  std::shared_ptr<runtime::Memory> load_weight(const Array& weight, WeightForm /*form*/) override {
    // Kernels copy quantised blocks 16 bytes at a time.
    auto memory = std::make_shared<DeviceMemory>(gpu_, round_up(weight.bytes().size(), 16));
    memory->write(weight.bytes());
    return memory;
  }

  std::unique_ptr<runtime::Module> load(const Program& program,
                                        std::span<runtime::Memory* const> weights) override {
    const Gpu::Scope scope(*gpu_);
    const Surroundings surroundings{*gpu_, uses_of(program)};
    std::vector<std::unique_ptr<Thunk>> thunks;
    std::vector<GeneratedKernel> generated;
    for (const Kernel& step : program.steps) {
      if (program.is_on_host(static_cast<int>(&step - program.steps.data()))) continue;
      thunks.push_back(library_thunk(step, program, weights));
      if (!thunks.back()) generated.push_back(generate(step, surroundings));
    }
    std::vector<std::unique_ptr<Thunk>> compiled = libraries_->nvrtc.compile(std::move(generated));
    auto next = compiled.begin();
    for (std::unique_ptr<Thunk>& thunk : thunks) {
      if (!thunk) thunk = std::move(*next++);
    }
    return make_module(gpu_, program, weights, std::move(thunks));
  }

 private:
  struct Libraries {
    Libraries(const std::shared_ptr<const Gpu>& gpu, const DeviceOptions& options)
        : cache(options.cache, options.reporter),
          nvrtc(*gpu, cache, options.reporter),
          cublas(gpu),
          cudnn(*gpu, cache, options.reporter) {}

    runtime::DiskCache cache;
    KernelCompiler nvrtc;
    CublasMatmuls cublas;
    CudnnAttention cudnn;
  };

  enum class MatmulChoice { none, few_rows, hopper, cublas };

  MatmulChoice choose_matmul(const MatmulKernel& matmul, const Program& program) const {
    if (suits_few_row_matmul(matmul, *gpu_)) return MatmulChoice::few_rows;
    if (std::getenv("WL_CUBLAS") && suits_cublas(matmul, program))
      return MatmulChoice::cublas;     // EXPERIMENT
    if (!std::getenv("WL_NO_HOPPER"))  // EXPERIMENT
      if (suits_hopper_matmul(matmul, *gpu_)) return MatmulChoice::hopper;
    return suits_cublas(matmul, program) ? MatmulChoice::cublas : MatmulChoice::none;
  }

  /// Null for the steps that get a generated kernel.
  std::unique_ptr<Thunk> library_thunk(const Kernel& step, const Program& program,
                                       std::span<runtime::Memory* const> weights) {
    if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
      return libraries_->cudnn.make_thunk(*attention);
    }
    const auto* matmul = std::get_if<MatmulKernel>(&step);
    if (matmul == nullptr || choose_matmul(*matmul, program) != MatmulChoice::cublas)
      return nullptr;
    return libraries_->cublas.make_thunk(*matmul, program, weights);
  }

  static GeneratedKernel generate(const Kernel& step, const Surroundings& surroundings) {
    if (const auto* matmul = std::get_if<MatmulKernel>(&step)) {
      return suits_few_row_matmul(*matmul, surroundings.gpu)
                 ? generate_few_row_matmul(*matmul, surroundings)
                 : generate_hopper_matmul(*matmul, surroundings.gpu);
    }
    if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
      return suits_tiled_attention(*attention)
                 ? generate_tiled_attention(*attention)
                 : generate_streaming_attention(*attention, surroundings);
    }
    if (const auto* scan = std::get_if<RoutineKernel>(&step)) return generate_matrix_scan(*scan);
    return generate_region(std::get<RegionKernel>(step).expr, surroundings);
  }

  std::shared_ptr<const Gpu> gpu_;
  std::unique_ptr<Libraries> libraries_;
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
