#include "capi/call.h"

using namespace warploom;
using namespace warploom::capi;

warploom_status warploom_device_open(const char* name, const warploom_options* options,
                                     warploom_device** device) {
  return produce(device, [&] {
    const Call call(options, {"threads", "cache_dir", "strict", "gpu_memory"});
    // No progress: what a device compiles may serve other calls, so one may not cancel it.
    DeviceOptions settings{.reporter = {.on_warning = call.reporter().on_warning}};
    call.read("threads", settings.threads);
    call.read("cache_dir", settings.cache.folder);
    call.read("strict", settings.strict);
    call.read("gpu_memory", settings.gpu_memory);
    return Arena().release<warploom_device>(Device(required_text(name, "name"), settings));
  });
}

const char* warploom_device_name(const warploom_device* device) {
  return device != nullptr ? device->device.info().name.c_str() : nullptr;
}
