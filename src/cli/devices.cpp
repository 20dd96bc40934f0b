#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"

namespace warploom::cli {

Device open_device(const CommonArguments& common, Console& console) {
  Device device(common.device, {.threads = common.threads,
                                .cache = common.cache,
                                .reporter = console.reporter(),
                                .strict = common.strict});
  if (common.device == "auto") {
    console.note(fmt::format("using {} ({})", device.info().name, device.info().description));
  }
  return device;
}

int devices(const DevicesArguments& arguments, Console& console) {
  auto list = nlohmann::ordered_json::array();
  std::string text;
  for (const DeviceInfo& device : list_devices()) {
    list.push_back({{"name", device.name},
                    {"available", device.available},
                    {"emulated", device.emulated},
                    {"description", device.description},
                    {"memory_bytes", device.memory_bytes}});
    const double gibibytes = static_cast<double>(device.memory_bytes) / (1 << 30);
    text += device.available
                ? fmt::format("{:<8} {}, {:.1f} GiB\n", device.name, device.description, gibibytes)
                : fmt::format("{:<8} unavailable: {}\n", device.name, device.description);
  }
  console.result(arguments.format == "json" ? list.dump(2) + "\n" : text);
  return exit_done;
}

}  // namespace warploom::cli
