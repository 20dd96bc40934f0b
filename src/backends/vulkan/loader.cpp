#include "backends/vulkan/loader.h"

#include "base/fail.h"
#include "base/shared_library.h"

namespace warploom::vulkan {
namespace {

Functions load_functions() {
  const SharedLibrary library = SharedLibrary::require(
      {"libvulkan.so.1", "vulkan-1.dll"}, ErrorKind::device, "Vulkan needs its loader");
  const auto find = [&](const char* name) {
    void* function = library.address_of(name);
    if (function == nullptr) fail(ErrorKind::device, "the Vulkan loader is too old for {}", name);
    return function;
  };
  Functions functions;
#define WARPLOOM_LOAD(name) functions.name = reinterpret_cast<PFN_vk##name>(find("vk" #name));
  WARPLOOM_VULKAN_FUNCTIONS(WARPLOOM_LOAD)
#undef WARPLOOM_LOAD
  return functions;
}

}  // namespace

const Functions& vk() {
  static const Functions functions = load_functions();
  return functions;
}

void check(VkResult result, std::string_view action) {
  switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return;
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      fail(ErrorKind::out_of_memory, "the Vulkan device ran out of memory while {}", action);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(ErrorKind::out_of_memory, "the Vulkan driver ran out of host memory while {}", action);
    case VK_ERROR_DEVICE_LOST:
      fail(ErrorKind::device,
           "the Vulkan device was lost while {}: it was reset or removed, or a run took longer "
           "than its driver allows; open the device again",
           action);
    case VK_ERROR_INCOMPATIBLE_DRIVER: fail(ErrorKind::device, "no Vulkan driver is installed");
    default: fail(ErrorKind::device, "Vulkan error {} while {}", static_cast<int>(result), action);
  }
}

InstanceHandle create_instance() {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Warploom",
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  VkInstance instance = nullptr;
  check(vk().CreateInstance(&info, nullptr, &instance), "starting");
  return {instance, [](VkInstance handle) { vk().DestroyInstance(handle, nullptr); }};
}

}  // namespace warploom::vulkan
