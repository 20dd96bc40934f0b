#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/json_text.h"

namespace warploom::cli {
namespace {

struct DevicesArguments {
  std::string format = "text";
};

int devices(const CommonArguments& /*common*/, const DevicesArguments& arguments,
            Console& console) {
  auto list = Json::array();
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
  console.result(arguments.format == "json" ? json_text(list, 2) : text);
  return exit_done;
}

void declare(Flags& flags, CommonArguments& /*common*/, DevicesArguments& arguments) {
  keep_common_flags(flags, {});
  flags.add("--format", arguments.format, "The form of the list").one_of({"text", "json"});
}

}  // namespace

Action devices_command(Flags& flags) { return make_action(flags, declare, devices); }

}  // namespace warploom::cli
