// The plug-in's entry point, and the choice of shader for each step.

#include <algorithm>
#include <functional>

#include "backends/vulkan/generators.h"
#include "backends/vulkan/module.h"
#include "backends/vulkan/routines.h"
#include "base/fail.h"
#include "compile/expr.h"

namespace warploom::vulkan {
namespace {

using namespace compile;

/// At least as many as a thread makes in all its loops, with the least favourable layouts.
std::int64_t most_trips(const Kernel& step) {
  if (const auto* matmul = std::get_if<MatmulKernel>(&step)) return 2 * matmul->k();
  if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
    const std::int64_t features = std::max(attention->keys.size(3), attention->values.size(3));
    return attention->likely_key_limit() * (features + 64) /
           (suits_streaming_attention(*attention) ? 100 : 24);
  }
  const Expr& expr = std::get<RegionKernel>(step).expr;
  std::int64_t columns = expr.has_reductions() ? expr.cols : Dim(0);
  for (const Instr& instr : expr.instrs) columns += instr.extent;
  return columns / 512;
}

using Shaders = std::vector<Shader>;

/// A kind of shader, and how to write it for one step.
struct Choice {
  std::string_view name;
  std::function<Shaders(const Surroundings&)> generate;
};

/// `work` must outlive the choice.
template <typename Work, typename Result>
Choice choice_of(std::string_view name, Result (*generate)(const Work&, const Surroundings&),
                 const Work& work) {
  return {name, [generate, &work](const Surroundings& around) {
            return Shaders{generate(work, around)};
          }};
}

Choice choose(const Kernel& step, const Limits& limits) {
  if (const auto* matmul = std::get_if<MatmulKernel>(&step)) {
    if (suits_few_row_matmul(*matmul, limits)) {
      return choice_of("few-row matmul", generate_few_row_matmul, *matmul);
    }
    return suits_matrix_matmul(*matmul, limits)
               ? choice_of("matrix matmul", generate_matrix_matmul, *matmul)
               : choice_of("tiled matmul", generate_tiled_matmul, *matmul);
  }
  if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
    if (suits_streaming_attention(*attention)) {
      return choice_of("streaming attention", generate_streaming_attention, *attention);
    }
    return suits_matrix_attention(*attention, limits)
               ? choice_of("matrix attention", generate_matrix_attention, *attention)
               : choice_of("tiled attention", generate_tiled_attention, *attention);
  }
  if (const auto* routine = std::get_if<RoutineKernel>(&step)) {
    return choice_of(gpu::plan_routine(*routine)->name, generate_routine, *routine);
  }
  return choice_of("region", generate_region, std::get<RegionKernel>(step).expr);
}

class VulkanBackend final : public runtime::Backend {
 public:
  VulkanBackend(Adapter adapter, const DeviceOptions& options)
      : heap_(std::make_shared<Heap>(std::move(adapter))), pipelines_(heap_->gpu(), options) {}

  const DeviceInfo& info() const override { return heap_->gpu().adapter().info; }
  std::size_t free_bytes() const override { return heap_->gpu().free_bytes(); }
  std::string fingerprint() const override { return heap_->gpu().adapter().driver; }
  bool prefers_half() const override { return true; }
  bool mixes_operand_types() const override { return true; }
  Choosing choosing() const override { return Choosing::batches; }
  bool packs_weights() const override { return false; }

  bool accepts_attention(std::int64_t d, std::int64_t e, bool /*is_paged*/) const override {
    return d <= max_attention_features && e <= max_attention_features;
  }

  bool accepts(const MatmulKernel& matmul, const Program& /*program*/) const override {
    if (is_quantised(matmul.rhs.dtype) && !moves_in_vectors(matmul.rhs, 16)) return false;
    return matmul.parts <= 2 && (!matmul.prologue || suits_few_row_matmul(matmul, limits()));
  }

  bool runs(const Kernel& step, const Program& program) const override {
    if (const auto* routine = std::get_if<RoutineKernel>(&step))
      return suits_routine(*routine, limits());
    return Backend::runs(step, program) &&
           (!limits().loop_trips || most_trips(step) <= *limits().loop_trips);
  }

  std::string implementation(const Kernel& step, const Program& /*program*/) const override {
    return fmt::format("vulkan {}", choose(step, limits()).name);
  }

  std::shared_ptr<runtime::Memory> allocate(std::size_t bytes) override {
    auto memory = std::make_shared<DeviceMemory>(heap_, bytes);
    memory->clear();
    return memory;
  }

  std::shared_ptr<runtime::Memory> load_weight(const Array& weight, WeightForm /*form*/) override {
    auto memory = std::make_shared<DeviceMemory>(heap_, weight.bytes().size());
    memory->write(weight.bytes());
    return memory;
  }

  std::unique_ptr<runtime::Module> load(const Program& program,
                                        std::span<runtime::Memory* const> weights) override {
    std::vector<Shaders> shaders(program.steps.size());
    for (int step = 0; step < std::ssize(shaders); ++step) {
      if (program.is_on_host(step)) continue;
      shaders[step] = choose(program.steps[step], limits()).generate({limits(), program});
    }
    return make_module(heap_, lanes_, pipelines_, program, weights, std::move(shaders));
  }

 private:
  const Limits& limits() const { return heap_->gpu().limits(); }

  std::shared_ptr<Heap> heap_;
  Pipelines pipelines_;
  Lanes lanes_;
};

std::vector<DeviceInfo> list_gpus() {
  const std::vector<Adapter> adapters = find_adapters();
  std::vector<DeviceInfo> devices(adapters.size());
  std::ranges::transform(adapters, devices.begin(), &Adapter::info);
  return devices;
}

std::unique_ptr<runtime::Backend> open_gpu(int index, const DeviceOptions& options) {
  std::vector<Adapter> adapters = find_adapters();
  if (index >= std::ssize(adapters)) {
    fail(ErrorKind::device, "the last Vulkan device is {}", adapters.back().info.name);
  }
  const DeviceInfo& info = adapters[index].info;
  if (!info.available) fail(ErrorKind::device, "{}", info.description);
  return std::make_unique<VulkanBackend>(std::move(adapters[index]), options);
}

}  // namespace
}  // namespace warploom::vulkan

extern "C" const warploom::runtime::Plugin* warploom_plugin() {
  static constexpr warploom::runtime::Plugin plugin{.list_devices = warploom::vulkan::list_gpus,
                                                    .open = warploom::vulkan::open_gpu};
  return &plugin;
}
