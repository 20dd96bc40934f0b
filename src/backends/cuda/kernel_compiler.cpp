#include "backends/cuda/kernel_compiler.h"

#include <fmt/ranges.h>
#include <kernel_text.h>
#include <nvrtc.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/parallel.h"
#include "ir/block_formats.h"

namespace warploom::cuda {
namespace {

constexpr std::size_t max_compile_threads = 16;

void check_nvrtc(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail(ErrorKind::device, "NVRTC: {}", nvrtcGetErrorString(result));
}

void destroy_program(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

/// The descriptions of the quantised formats, if the kernel reads any.
std::string formats_of(const GeneratedKernel& kernel) {
  const auto reads = [&](auto test) {
    return std::ranges::any_of(kernel.operands, test, &compile::View::dtype);
  };
  if (!reads(is_quantised)) return "";
  std::string text = std::string(kernel_text::block_fields) + kernel_text::block_formats;
  if (reads(ir::blocks::has_codebook)) {
    static const std::string codebooks =
        fmt::format("__device__ const unsigned codebooks[] = {{{}}};\n{}",
                    fmt::join(ir::blocks::codebooks, ","), kernel_text::codebook_formats);
    text += codebooks;
  }
  return text + kernel_text::quantised;
}

std::string whole_source(const GeneratedKernel& kernel) {
  return fmt::format("constexpr int operand_count = {}, size_count = {};\n{}{}{}",
                     kernel.operands.size(), kernel.sizes.size(), kernel_text::prelude,
                     formats_of(kernel), kernel.source);
}

/// The newest architecture that NVRTC knows, up to `limit`.
int newest_known(int limit) {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int architecture) { return architecture > limit; });
  return std::ranges::max(known);
}

/// Machine code for an older card does not run on this one, but the driver compiles its PTX.
bool needs_ptx(const Gpu& gpu) {
  return gpu.poses_as_older() || newest_known(gpu.architecture()) != gpu.architecture();
}

std::string target_of(const Gpu& gpu) {
  if (needs_ptx(gpu)) return fmt::format("compute_{}", newest_known(gpu.architecture()));
  return fmt::format("sm_{}{}", gpu.architecture(), gpu.architecture() == 90 ? "a" : "");
}

std::string cache_key(const GeneratedKernel& kernel, const Gpu& gpu) {
  int major = 0, minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  return fmt::format("NVRTC {}.{} for {}\n{}", major, minor, target_of(gpu), whole_source(kernel));
}

std::string compile_to_binary(const GeneratedKernel& kernel, const Gpu& gpu) {
  const std::string source = whole_source(kernel);
  nvrtcProgram program = nullptr;
  check_nvrtc(
      nvrtcCreateProgram(&program, source.c_str(), kernel.name.c_str(), 0, nullptr, nullptr));
  const Owned<nvrtcProgram, destroy_program> owner(program);

  const std::string target = "--gpu-architecture=" + target_of(gpu);
  // The minimal dialect has no textures, whose declarations take a while to compile.
  std::vector options{target.c_str(), "--std=c++20", "--device-as-default-execution-space",
                      "--minimal"};
  if (CUDA_VERSION >= 12090) options.push_back("--no-cache");  // We keep our own.
  std::size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    check_nvrtc(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check_nvrtc(nvrtcGetProgramLog(program, log.data()));
    log.pop_back();
    fail(ErrorKind::device, "NVRTC cannot compile a {} kernel:\n{}", kernel.name, log);
  }
  check_nvrtc((needs_ptx(gpu) ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size));
  std::string binary(size, '\0');
  check_nvrtc((needs_ptx(gpu) ? nvrtcGetPTX : nvrtcGetCUBIN)(program, binary.data()));
  return binary;
}

}  // namespace

void KernelCompiler::load(const GeneratedKernel& kernel, const void* binary) {
  CUmodule module = nullptr;
  check(cuModuleLoadData(&module, binary), "loading a kernel");
  Loaded loaded{Owned<CUmodule, cuModuleUnload>(module)};
  check(cuModuleGetFunction(&loaded.function, module, kernel.name.c_str()), "loading a kernel");
  check(cuFuncSetAttribute(loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                           static_cast<int>(kernel.shared_bytes)),
        "loading a kernel");
  loaded_.emplace(kernel.source, std::move(loaded));
}

std::vector<std::unique_ptr<Thunk>> KernelCompiler::compile(std::vector<GeneratedKernel> kernels) {
  const std::scoped_lock lock(mutex_);
  constexpr auto kind = runtime::CacheKind::kernels;
  std::vector<const GeneratedKernel*> fresh;
  std::set<std::string_view> seen;
  for (const GeneratedKernel& kernel : kernels) {
    if (loaded_.contains(kernel.source) || !seen.insert(kernel.source).second) continue;
    if (const auto binary = cache_.find(kind, cache_key(kernel, gpu_))) {
      load(kernel, binary->bytes().data());
    } else {
      fresh.push_back(&kernel);
    }
  }
  if (!fresh.empty())
    reporter_.progress({"compiling", 0, static_cast<double>(fresh.size()), "kernels"});
  std::vector<std::string> binaries(fresh.size());
  for_each_in_parallel(fresh.size(), max_compile_threads,
                       [&](std::size_t i) { binaries[i] = compile_to_binary(*fresh[i], gpu_); });
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    load(*fresh[i], binaries[i].data());
    cache_.store(kind, cache_key(*fresh[i], gpu_), std::as_bytes(std::span(binaries[i])));
  }

  std::vector<std::unique_ptr<Thunk>> thunks;
  for (GeneratedKernel& kernel : kernels) {
    CUfunction function = loaded_.at(kernel.source).function;
    thunks.push_back(make_thunk(std::move(kernel), function));
  }
  return thunks;
}

}  // namespace warploom::cuda
