#include "backends/vulkan/adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "backends/vulkan/spirv.h"
#include "base/fail.h"

namespace warploom::vulkan {
namespace {

// What the smallest variants of the shaders need.
constexpr std::int64_t min_threads = 256;
constexpr std::int64_t min_shared_bytes = 32 << 10;
constexpr std::int64_t min_allocation_bytes = 1 << 16;

/// Calls a function of Vulkan's that fills an array, first for its length.
template <typename T, typename Fill>
std::vector<T> enumerate(const Fill& fill, const T& blank = {}) {
  std::uint32_t count = 0;
  fill(&count, static_cast<T*>(nullptr));
  std::vector<T> items(count, blank);
  fill(&count, items.data());
  items.resize(count);
  return items;
}

bool has_extension(const Adapter& adapter, std::string_view name) {
  const auto all = enumerate<VkExtensionProperties>([&](auto... list) {
    check(vk().EnumerateDeviceExtensionProperties(adapter.handle, nullptr, list...),
          "listing extensions");
  });
  return std::ranges::any_of(all, [&](const auto& one) { return one.extensionName == name; });
}

/// A chain of structures, for asking which features there are and for turning them on.
struct Features {
  Features() {
    add(v11);
    add(v12);
    add(v13);
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  template <typename Structure>
  void add(Structure& structure) {
    structure.pNext = std::exchange(v10.pNext, &structure);
  }

  std::vector<std::pair<std::string_view, VkBool32*>> required() {
    return {{"shaderInt64", &v10.features.shaderInt64},
            {"shaderInt16", &v10.features.shaderInt16},
            {"storageBuffer16BitAccess", &v11.storageBuffer16BitAccess},
            {"storageBuffer8BitAccess", &v12.storageBuffer8BitAccess},
            {"shaderInt8", &v12.shaderInt8},
            {"shaderSubgroupExtendedTypes", &v12.shaderSubgroupExtendedTypes},
            {"bufferDeviceAddress", &v12.bufferDeviceAddress},
            {"computeFullSubgroups", &v13.computeFullSubgroups}};
  }

  VkPhysicalDeviceFeatures2 v10{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
#ifdef VK_KHR_shader_bfloat16
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
#endif
};

// Headers that know bf16 also know cooperative matrices, and come with a compiler for the latter.
#ifdef VK_KHR_shader_bfloat16
/// The largest shape that the shaders can use.
std::optional<MatrixShape> best_shape(const Adapter& adapter, VkComponentTypeKHR type) {
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vk().GetInstanceProcAddr(adapter.instance.get(),
                               "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr) return std::nullopt;
  const auto offers = enumerate<VkCooperativeMatrixPropertiesKHR>(
      [&](auto... array) { check(list(adapter.handle, array...), "listing matrix shapes"); },
      // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in.
      {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  const auto fits = [](int size) { return size == 8 || size == 16; };
  std::optional<MatrixShape> best;
  for (const VkCooperativeMatrixPropertiesKHR& offer : offers) {
    const MatrixShape shape{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                            static_cast<int>(offer.KSize)};
    if (offer.scope == VK_SCOPE_SUBGROUP_KHR && offer.AType == type && offer.BType == type &&
        offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && offer.ResultType == offer.CType &&
        offer.saturatingAccumulation == VK_FALSE && fits(shape.m) && fits(shape.n) &&
        fits(shape.k) && shape.m <= adapter.limits.subgroup &&
        (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k)) {
      best = shape;
    }
  }
  return best;
}

void find_matrices(Adapter& adapter) {
  if (!has_extension(adapter, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) ||
      8 * adapter.limits.subgroup > adapter.limits.threads) {
    return;
  }
  Features features;
  features.add(features.matrices);
  if (has_extension(adapter, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME)) features.add(features.bf16);
  vk().GetPhysicalDeviceFeatures2(adapter.handle, &features.v10);
  if (!features.matrices.cooperativeMatrix || !features.v12.shaderFloat16) return;
  adapter.limits.f16_matrices = best_shape(adapter, VK_COMPONENT_TYPE_FLOAT16_KHR);
  if (features.bf16.shaderBFloat16CooperativeMatrix && compiler_knows_bf16()) {
    adapter.limits.bf16_matrices = best_shape(adapter, VK_COMPONENT_TYPE_BFLOAT16_KHR);
  }
}

void enable_matrices(const Limits& limits, Features& features,
                     std::vector<const char*>& extensions) {
  if (!limits.f16_matrices && !limits.bf16_matrices) return;
  features.matrices.cooperativeMatrix = features.v12.shaderFloat16 = VK_TRUE;
  features.v12.vulkanMemoryModel = features.v12.vulkanMemoryModelDeviceScope = VK_TRUE;
  features.add(features.matrices);
  extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  if (!limits.bf16_matrices) return;
  features.bf16.shaderBFloat16Type = features.bf16.shaderBFloat16CooperativeMatrix = VK_TRUE;
  features.add(features.bf16);
  extensions.push_back(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
}
#else
void find_matrices(Adapter& /*adapter*/) {}
void enable_matrices(const Limits& /*limits*/, Features& /*features*/,
                     std::vector<const char*>& /*extensions*/) {}
#endif

/// Applies settings such as "allocation=65536,matrices=0".
void lower_limits(Limits& limits, const char* settings) {
  std::istringstream stream(settings);
  for (std::string setting; std::getline(stream, setting, ',');) {
    const std::size_t equals = std::min(setting.find('='), setting.size());
    const std::string name = setting.substr(0, equals);
    const char* end = setting.data() + setting.size();
    std::int64_t value = -1;
    if (equals == setting.size() || std::from_chars(&setting[equals + 1], end, value).ptr != end) {
      value = -1;
    }
    if (name == "allocation" && value >= min_allocation_bytes) {
      limits.allocation_bytes = std::min(limits.allocation_bytes, value);
    } else if (name == "memory" && value >= 0) {
      limits.memory_bytes = value;
    } else if (name == "groups" && value >= 1) {
      limits.groups_across = std::min(limits.groups_across, value);
    } else if (name == "work" && value >= 1) {
      limits.submission_work = std::min(limits.submission_work, static_cast<double>(value));
    } else if (name == "offsets" && value >= 0) {
      limits.narrow_offsets = std::min(limits.narrow_offsets, value);
    } else if (name == "software" && value == 0) {
      limits.is_software = false;
    } else if (name == "matrices" && value == 0) {
      limits.f16_matrices = limits.bf16_matrices = std::nullopt;
    } else if (name == "mapping" && value == 0) {
      limits.shares_host_memory = false;
    } else {
      reject(
          "WARPLOOM_VULKAN_LIMITS has '{}'; use allocation=BYTES (at least {}), memory=BYTES, "
          "groups=COUNT, work=COUNT, offsets=COUNT, matrices=0, mapping=0 or software=0",
          setting, min_allocation_bytes);
    }
  }
}

/// Reads the limits, and gives whatever the device lacks.
std::vector<std::string_view> read_limits(Adapter& adapter) {
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in.
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
                                         &v13};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                         &v12};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
  vk().GetPhysicalDeviceProperties2(adapter.handle, &all);
  const VkPhysicalDeviceProperties& v10 = all.properties;
  const bool is_software = v10.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  adapter.limits = {
      .allocation_bytes = static_cast<std::int64_t>(
          std::min({v11.maxMemoryAllocationSize, v13.maxBufferSize, VkDeviceSize{1} << 62})),
      .groups_across = v10.limits.maxComputeWorkGroupCount[0],
      .groups_down = v10.limits.maxComputeWorkGroupCount[1],
      .shared_bytes = v10.limits.maxComputeSharedMemorySize,
      .threads = std::min<std::int64_t>(
          {v10.limits.maxComputeWorkGroupInvocations, v10.limits.maxComputeWorkGroupSize[0]}),
      .subgroup = v11.subgroupSize,
      // Half a second of the slowest cards, and of the slowest integrated GPUs.
      .submission_work = v10.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2e11 : 2e10,
      .is_software = is_software,
      .shares_host_memory = is_software || v10.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
      .keeps_non_numbers = v12.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE};
  if (v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) {
    adapter.limits.loop_trips = 65535;
    adapter.limits.widens_subgroup_barriers = true;
  }
  adapter.nanoseconds_per_tick = v10.limits.timestampPeriod;
  adapter.driver = fmt::format("{:x} {:x} {:x} {:02x}", v10.vendorID, v10.deviceID,
                               v10.driverVersion, fmt::join(v10.pipelineCacheUUID, ""));

  std::vector<std::string_view> missing;
  Features features;
  vk().GetPhysicalDeviceFeatures2(adapter.handle, &features.v10);
  for (const auto& [name, present] : features.required()) {
    if (*present == VK_FALSE) missing.push_back(name);
  }
  constexpr VkFlags operations = VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT;
  if ((v11.subgroupSupportedOperations & operations) != operations) {
    missing.emplace_back("subgroup shuffles and votes");
  }
  if (adapter.limits.threads < min_threads) missing.emplace_back("workgroups of 256 threads");
  if (adapter.limits.shared_bytes < min_shared_bytes) {
    missing.emplace_back("32 KiB of shared memory");
  }
  return missing;
}

bool find_queue(Adapter& adapter) {
  const auto families = enumerate<VkQueueFamilyProperties>(
      [&](auto... list) { vk().GetPhysicalDeviceQueueFamilyProperties(adapter.handle, list...); });
  const auto family = std::ranges::find_if(
      families, [](const auto& one) { return (one.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  if (family == families.end()) return false;
  adapter.queue_family = static_cast<std::uint32_t>(family - families.begin());
  adapter.timestamp_bits = family->timestampValidBits;
  return true;
}

void find_heap(Adapter& adapter) {
  vk().GetPhysicalDeviceMemoryProperties(adapter.handle, &adapter.memory);
  for (std::uint32_t index = 0; index < adapter.memory.memoryHeapCount; ++index) {
    const VkMemoryHeap& heap = adapter.memory.memoryHeaps[index];
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 &&
        heap.size > adapter.info.memory_bytes) {
      adapter.heap = index;
      adapter.info.memory_bytes = heap.size;
    }
  }
  adapter.reports_budget = has_extension(adapter, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
}

VkPhysicalDeviceProperties properties_of(VkPhysicalDevice device) {
  VkPhysicalDeviceProperties properties{};
  vk().GetPhysicalDeviceProperties(device, &properties);
  return properties;
}

Adapter examine(const InstanceHandle& instance, VkPhysicalDevice device) {
  const VkPhysicalDeviceProperties properties = properties_of(device);
  Adapter adapter{instance, device, {.description = properties.deviceName}};
  std::vector<std::string_view> missing{"Vulkan 1.3"};
  if (properties.apiVersion >= VK_API_VERSION_1_3) missing = read_limits(adapter);
  if (!find_queue(adapter)) missing.emplace_back("a compute queue");
  if (!missing.empty()) {
    adapter.info.available = false;
    adapter.info.description += fmt::format(" lacks {}", fmt::join(missing, ", "));
    return adapter;
  }
  find_heap(adapter);
  find_matrices(adapter);
  adapter.info.emulated = adapter.limits.is_software;
  if (const char* settings = std::getenv("WARPLOOM_VULKAN_LIMITS")) {
    adapter.driver += settings;
    lower_limits(adapter.limits, settings);
  }
  if (adapter.limits.f16_matrices) adapter.info.description += ", cooperative matrices";
  if (adapter.info.emulated) adapter.info.description += ", in software";
  return adapter;
}

int rank_of(const Adapter& adapter) {
  if (!adapter.info.available) return 3;
  if (adapter.info.emulated) return 2;
  return properties_of(adapter.handle).deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : 1;
}

/// A driver is unloaded with the last instance, and NVIDIA's can be loaded only about 30 times in a
/// process.
void keep_drivers_loaded(const InstanceHandle& instance) {
  [[maybe_unused]] static const auto* volatile kept = new InstanceHandle(instance);
}

}  // namespace

const MatrixShape* Limits::matrices(DType dtype) const {
  if (dtype == DType::f16 && f16_matrices) return &*f16_matrices;
  return dtype == DType::bf16 && bf16_matrices ? &*bf16_matrices : nullptr;
}

std::vector<Adapter> find_adapters() {
  const InstanceHandle instance = create_instance();
  std::vector<Adapter> adapters;
  for (VkPhysicalDevice device : enumerate<VkPhysicalDevice>([&](auto... list) {
         // This is how the loader says that none of its drivers found a device.
         const VkResult result = vk().EnumeratePhysicalDevices(instance.get(), list...);
         if (result != VK_ERROR_INITIALIZATION_FAILED) check(result, "listing devices");
       })) {
    adapters.push_back(examine(instance, device));
  }
  if (adapters.empty()) fail(ErrorKind::device, "no Vulkan driver has a device");
  std::ranges::stable_sort(adapters, {}, rank_of);
  if (!adapters.front().info.emulated) keep_drivers_loaded(instance);
  for (std::size_t index = 0; index < adapters.size(); ++index) {
    adapters[index].info.name = fmt::format("vulkan:{}", index);
  }
  return adapters;
}

VkDevice create_device(const Adapter& adapter) {
  Features features;
  for (const auto& [name, wanted] : features.required()) *wanted = VK_TRUE;
  std::vector<const char*> extensions;
  if (adapter.reports_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  enable_matrices(adapter.limits, features, extensions);

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.v10,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = nullptr;
  check(vk().CreateDevice(adapter.handle, &info, nullptr, &device), "opening the device");
  return device;
}

}  // namespace warploom::vulkan
