#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backends/vulkan/gpu.h"
#include "runtime/disk_cache.h"

namespace warploom::vulkan {

/// Compiles GLSL to pipelines, each source once. The SPIR-V and the driver's own compiled form are
/// kept in the ahead-of-time cache. Thread-safe.
class Pipelines {
 public:
  Pipelines(const Gpu& gpu, const DeviceOptions& options);

  /// The one layout: push constants, and no descriptors.
  VkPipelineLayout layout() const { return layout_.get(); }

  /// One for each source, valid while this object lives. New sources are compiled in parallel.
  std::vector<VkPipeline> get(std::span<const std::string_view> sources);

 private:
  std::string cache_key(std::string_view source) const;
  /// `entry` is what the cache holds for the source, if anything.
  Owned<VkPipeline> build(std::string_view source, const std::optional<Array>& entry);

  const Gpu& gpu_;
  runtime::DiskCache cache_;
  Reporter reporter_;
  Owned<VkPipelineLayout> layout_;
  std::mutex mutex_;
  std::map<std::string, Owned<VkPipeline>, std::less<>> built_;  ///< By source.
};

}  // namespace warploom::vulkan
