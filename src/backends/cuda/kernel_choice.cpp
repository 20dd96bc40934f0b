#include "backends/cuda/kernel_choice.h"

#include <algorithm>
#include <future>
#include <utility>

#include "backends/cuda/routines.h"
#include "backends/cuda/sequence.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "compile/attention_jobs.h"
#include "compile/report.h"

namespace warploom::cuda {
namespace {

using namespace compile;

/// All that the speed of a matmul with an affine epilogue depends on.
std::string problem_of(const MatmulKernel& matmul) {
  std::string text = fmt::format("cuBLASLt {}: {}", cublasLtGetVersion(), summarise(matmul));
  const auto add = [&](const View& view) {
    text += fmt::format(" {}{} at {}", to_string(view.dtype),
                        to_string(Layout{0, view.layout.axes}), view.layout.offset % 256);
  };
  for_each_read(matmul, add);
  for_each_write(matmul, add);
  return text;
}

/// Our own kernels are as fast wherever they fill the GPU or the keys are few, and they can start
/// early. cuDNN also takes a second to plan each new size.
bool prefers_cudnn(const AttentionKernel& attention, const Gpu& gpu) {
  constexpr std::int64_t max_short_keys = 512;
  return attention.keys.size(2) > max_short_keys && !sizes_vary(attention) &&
         suits_cudnn(attention) && !suits_hopper_attention(attention, gpu);
}

/// The kernels of some steps, in order, and how many each has.
struct Generated {
  std::vector<GeneratedKernel> kernels;
  std::vector<std::size_t> counts;
};

Generated generate_all(const std::vector<const Kernel*>& steps, const Gpu& gpu,
                       const Program& program) {
  constexpr std::size_t steps_per_thread = 64, most_threads = 8;
  const Surroundings surroundings(gpu, program);
  std::vector<std::vector<GeneratedKernel>> sources(steps.size());
  for_each_in_parallel(steps.size(), std::min(steps.size() / steps_per_thread + 1, most_threads),
                       [&](std::size_t i) { sources[i] = generate(*steps[i], surroundings); });
  Generated all;
  for (std::vector<GeneratedKernel>& each : sources) {
    all.counts.push_back(each.size());
    std::ranges::move(each, std::back_inserter(all.kernels));
  }
  return all;
}

}  // namespace

KernelChoice::KernelChoice(const std::shared_ptr<const Gpu>& gpu, const DeviceOptions& options)
    : gpu_(*gpu),
      cache_(options.cache, options.reporter),
      nvrtc_(*gpu, cache_, options.reporter),
      cublas_(gpu),
      cudnn_(*gpu, cache_),
      tuner_(gpu, cache_) {}

bool KernelChoice::accepts(const MatmulKernel& matmul, const Program& program) const {
  return suits_cublas(matmul, program) || own_matmul_for(matmul, gpu_) != OwnMatmul::none;
}

std::optional<int> KernelChoice::candidate_for(const MatmulKernel& matmul, const Program& program) {
  const bool is_guarded = std::ranges::any_of(matmul.epilogue.stores, &Store::is_guarded);
  if (is_guarded || !suits_cublas(matmul, program)) return own_kernel;
  const OwnMatmul own = own_matmul_for(matmul, gpu_);
  if (own == OwnMatmul::none) return first_of_library;
  if (own != OwnMatmul::hopper && own != OwnMatmul::tiled) return own_kernel;
  // A race costs more than a size that is seen once can gain.
  if (matmul.epilogue.rows.varies()) return own_kernel;
  return tuner_.winner(problem_of(matmul));
}

std::string KernelChoice::describe(const Kernel& step, const Program& program) {
  if (const auto* matmul = std::get_if<MatmulKernel>(&step)) {
    const OwnMatmul own = own_matmul_for(*matmul, gpu_);
    if (own == OwnMatmul::integer) return "cuda integer matmul";
    if (own == OwnMatmul::few_row) return "cuda few-row matmul";
    if (own == OwnMatmul::grouped) return "cuda grouped matmul";
    if (own == OwnMatmul::streamed) return describe_streamed_matmul(*matmul, gpu_);
    const std::optional<int> candidate = candidate_for(*matmul, program);
    if (candidate >= first_of_library) return "cuBLASLt";
    const auto describe_own =
        own == OwnMatmul::tiled ? describe_tiled_matmul : describe_hopper_matmul;
    return describe_own(*matmul, gpu_) + (candidate ? "" : ", or cuBLASLt if faster");
  }
  if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
    if (prefers_cudnn(*attention, gpu_) && cudnn_.make_thunk(*attention)) return "cuDNN";
    const OwnAttention own = own_attention_for(*attention, gpu_);
    if (own == OwnAttention::hopper) return "cuda wgmma attention";
    if (own == OwnAttention::paged) return "cuda paged attention";
    return own == OwnAttention::tiled ? "cuda tiled attention" : "cuda streaming attention";
  }
  if (const auto plan = launch_plan_of(step)) return fmt::format("cuda {}", plan->name);
  return std::holds_alternative<RoutineKernel>(step) ? "cuda matrix scan" : "cuda region";
}

std::unique_ptr<Thunk> KernelChoice::library_thunk(const Kernel& step, const Program& program,
                                                   std::span<runtime::Memory* const> weights) {
  if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
    return prefers_cudnn(*attention, gpu_) ? cudnn_.make_thunk(*attention) : nullptr;
  }
  const auto* matmul = std::get_if<MatmulKernel>(&step);
  const int candidate =
      matmul != nullptr ? candidate_for(*matmul, program).value_or(own_kernel) : own_kernel;
  if (candidate == own_kernel) return nullptr;
  return cublas_.make_thunk(*matmul, program, weights, candidate - first_of_library);
}

void KernelChoice::tune(std::unique_ptr<Thunk>& thunk, const Kernel& step, const Program& program,
                        std::span<runtime::Memory* const> weights) {
  const auto* matmul = std::get_if<MatmulKernel>(&step);
  if (matmul == nullptr) return;
  if (candidate_for(*matmul, program)) {
    if (auto faster = library_thunk(step, program, weights)) thunk = std::move(faster);
    return;
  }
  std::vector<std::unique_ptr<Thunk>> candidates;
  candidates.push_back(std::move(thunk));
  int fastest = own_kernel;
  try {
    for (int i = first_of_library; i < candidate_count; ++i) {
      candidates.push_back(cublas_.make_thunk(*matmul, program, weights, i - first_of_library));
    }
    fastest = tuner_.race(problem_of(*matmul), candidates, step, program);
  } catch (const Error& error) {
    // With no rival, or no room for a race, our own kernel still does the work.
    if (error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::out_of_memory) throw;
  }
  thunk = std::move(candidates[fastest]);
}

void KernelChoice::warm_up_libraries(const Kernel& step, const Program& program) {
  if (const auto* attention = std::get_if<AttentionKernel>(&step)) {
    if (prefers_cudnn(*attention, gpu_)) cudnn_.make_thunk(*attention);
  } else if (const auto* matmul = std::get_if<MatmulKernel>(&step)) {
    if (candidate_for(*matmul, program) != own_kernel) cublas_.warm_up(*matmul, program);
  }
}

bool KernelChoice::prefers_library(const Kernel& step, const Program& program) {
  if (const auto* attention = std::get_if<AttentionKernel>(&step))
    return prefers_cudnn(*attention, gpu_);
  const auto* matmul = std::get_if<MatmulKernel>(&step);
  return matmul != nullptr && candidate_for(*matmul, program) >= first_of_library;
}

void KernelChoice::compile(const Program& program) {
  std::vector<const Kernel*> steps;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    if (!program.is_on_host(step)) steps.push_back(&program.steps[step]);
  }
  std::future<void> libraries = std::async(on_any_thread, [&] {
    const Gpu::Scope scope(gpu_);
    for (const Kernel* step : steps) warm_up_libraries(*step, program);
  });
  std::vector<const Kernel*> own = steps;
  std::erase_if(own, [&](const Kernel* step) { return prefers_library(*step, program); });
  std::vector<GeneratedKernel> launches;
  std::erase_if(own, [&](const Kernel* step) {
    const auto plan = launch_plan_of(*step);
    if (plan) std::ranges::move(generate_launches(*plan), std::back_inserter(launches));
    return plan.has_value();
  });
  std::ranges::move(generate_all(own, gpu_, program).kernels, std::back_inserter(launches));
  // Compiled beside the others, these cost little, and spare a later call the wait.
  const Surroundings surroundings(gpu_, program);
  for (const Kernel* step : steps) {
    if (auto other = generate_for_other_rows(*step, surroundings))
      launches.push_back(*std::move(other));
  }
  nvrtc_.compile(std::move(launches));
  libraries.get();
}

std::vector<std::unique_ptr<Thunk>> KernelChoice::make_thunks(
    const Program& program, std::span<runtime::Memory* const> weights) {
  std::vector<std::unique_ptr<Thunk>> thunks;
  std::vector<const Kernel*> own;
  std::vector<std::size_t> places;
  for (const Kernel& step : program.steps) {
    if (program.is_on_host(static_cast<int>(&step - program.steps.data()))) continue;
    const auto plan = launch_plan_of(step);
    thunks.push_back(plan ? make_thunk(*plan, nvrtc_, gpu_)
                          : library_thunk(step, program, weights));
    if (thunks.back()) continue;
    own.push_back(&step);
    places.push_back(thunks.size() - 1);
  }
  auto [kernels, counts] = generate_all(own, gpu_, program);
  std::vector<std::unique_ptr<Thunk>> compiled = nvrtc_.compile(std::move(kernels));
  auto next = std::make_move_iterator(compiled.begin());
  for (std::size_t i = 0; i < own.size(); ++i) {
    const auto first = std::exchange(next, next + static_cast<std::ptrdiff_t>(counts[i]));
    thunks[places[i]] = counts[i] == 1 ? *first : in_sequence({first, next}, gpu_);
    tune(thunks[places[i]], *own[i], program, weights);
  }
  return thunks;
}

}  // namespace warploom::cuda
