#include "backends/vulkan/pipelines.h"

#include <algorithm>
#include <set>

#include "backends/vulkan/shader.h"
#include "backends/vulkan/spirv.h"
#include "base/fail.h"
#include "base/parallel.h"

namespace warploom::vulkan {
namespace {

constexpr std::size_t max_compile_threads = 16;
constexpr auto cache_kind = runtime::CacheKind::kernels;

/// A cache entry is the number of words of SPIR-V, those words, and the driver's pipeline cache.
using Word = std::uint32_t;

std::vector<std::byte> make_entry(std::span<const Word> spirv, VkDevice device,
                                  VkPipelineCache pipeline_cache) {
  const auto count = static_cast<Word>(spirv.size());
  const std::size_t front = sizeof count + spirv.size_bytes();
  std::size_t size = 0;
  check(vk().GetPipelineCacheData(device, pipeline_cache, &size, nullptr), "saving a pipeline");
  std::vector<std::byte> entry(front + size);
  std::ranges::copy(std::as_bytes(std::span(&count, 1)), entry.data());
  std::ranges::copy(std::as_bytes(spirv), entry.data() + sizeof count);
  check(vk().GetPipelineCacheData(device, pipeline_cache, &size, entry.data() + front),
        "saving a pipeline");
  entry.resize(front + size);
  return entry;
}

}  // namespace

Pipelines::Pipelines(const Gpu& gpu, const DeviceOptions& options)
    : gpu_(gpu), cache_(options.cache, options.reporter), reporter_(options.reporter) {
  const VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Arguments)};
  layout_ = gpu.create(vk().CreatePipelineLayout, vk().DestroyPipelineLayout,
                       {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                        .pushConstantRangeCount = 1,
                        .pPushConstantRanges = &arguments},
                       "creating a pipeline layout");
}

std::vector<VkPipeline> Pipelines::get(std::span<const std::string_view> sources) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string_view> fresh;
  std::vector<std::optional<Array>> entries;
  for (const std::string_view source : std::set(sources.begin(), sources.end())) {
    if (built_.contains(source)) continue;
    fresh.push_back(source);
    entries.push_back(cache_.find(cache_kind, cache_key(source)));
  }
  const auto uncached = std::ranges::count(entries, false, &std::optional<Array>::has_value);
  if (uncached > 0) reporter_.progress({"compiling", 0, static_cast<double>(uncached), "kernels"});

  std::vector<Owned<VkPipeline>> made(fresh.size());
  for_each_in_parallel(fresh.size(), max_compile_threads,
                       [&](std::size_t i) { made[i] = build(fresh[i], entries[i]); });
  for (std::size_t i = 0; i < fresh.size(); ++i) built_.emplace(fresh[i], std::move(made[i]));

  std::vector<VkPipeline> pipelines(sources.size());
  std::ranges::transform(sources, pipelines.begin(), [&](std::string_view source) {
    return built_.find(source)->second.get();
  });
  return pipelines;
}

std::string Pipelines::cache_key(std::string_view source) const {
  return fmt::format("Vulkan headers {} for {}\n{}", VK_HEADER_VERSION, gpu_.adapter().driver,
                     source);
}

Owned<VkPipeline> Pipelines::build(std::string_view source, const std::optional<Array>& entry) {
  std::vector<Word> spirv;
  std::span<const std::byte> compiled;
  if (entry) {
    const auto* words = reinterpret_cast<const Word*>(entry->bytes().data());
    spirv.assign(words + 1, words + 1 + words[0]);
    compiled = entry->bytes().subspan((1 + spirv.size()) * sizeof(Word));
  } else {
    spirv = compile_to_spirv(source);
  }
  constexpr std::string_view action = "creating a pipeline";
  const auto module = gpu_.create(vk().CreateShaderModule, vk().DestroyShaderModule,
                                  {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                   .codeSize = spirv.size() * sizeof(Word),
                                   .pCode = spirv.data()},
                                  action);
  // Each pipeline has a cache of its own, so that processes never have one to merge.
  const auto pipeline_cache = gpu_.create(vk().CreatePipelineCache, vk().DestroyPipelineCache,
                                          {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                           .initialDataSize = compiled.size(),
                                           .pInitialData = compiled.data()},
                                          action);
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout_.get()};
  VkPipeline handle = nullptr;
  check(
      vk().CreateComputePipelines(gpu_.device(), pipeline_cache.get(), 1, &info, nullptr, &handle),
      action);
  Owned<VkPipeline> pipeline(handle, {gpu_.device(), vk().DestroyPipeline});
  if (!entry) {
    cache_.store(cache_kind, cache_key(source),
                 make_entry(spirv, gpu_.device(), pipeline_cache.get()));
  }
  return pipeline;
}

}  // namespace warploom::vulkan
