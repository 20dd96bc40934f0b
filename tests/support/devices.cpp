#include "support/devices.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>

namespace warploom::test {
namespace {

std::string backend_of(const DeviceInfo& device) {
  return device.name.substr(0, device.name.find(':'));
}

bool is_chosen(const std::string& backend) {
  const char* list = std::getenv("WARPLOOM_TEST_DEVICES");
  if (list == nullptr || *list == '\0') return true;
  return ("," + std::string(list) + ",").find("," + backend + ",") != std::string::npos;
}

/// Closes its devices after the last test, while their drivers are still whole.
struct OpenDevices final : testing::Environment {
  void TearDown() override { by_name.clear(); }

  std::map<std::string, Device> by_name;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it must be there before main runs.
auto* const open_devices = static_cast<OpenDevices*>(AddGlobalTestEnvironment(new OpenDevices));

}  // namespace

const std::vector<DeviceInfo>& test_devices() {
  static const std::vector<DeviceInfo> devices = [] {
    std::vector<DeviceInfo> all = list_devices();
    std::erase_if(all, [](const DeviceInfo& device) { return !is_chosen(backend_of(device)); });
    return all;
  }();
  return devices;
}

std::optional<std::string> why_untested(const std::string& backend) {
  if (!is_chosen(backend)) return "WARPLOOM_TEST_DEVICES does not list " + backend;
  if (backend == "cpu") return std::nullopt;
  const DeviceInfo& first = *std::ranges::find(test_devices(), backend, backend_of);
  return first.available ? std::nullopt : std::optional(first.description);
}

bool is_software(const std::string& name) {
  return std::ranges::any_of(test_devices(), [&](const DeviceInfo& device) {
    return (device.name == name || device.name == name + ":0") && device.emulated;
  });
}

const Device& shared_device(const std::string& name) {
  const DeviceOptions options{.cache = {.limit_bytes = 0}};
  return open_devices->by_name.try_emplace(name, name, options).first->second;
}

}  // namespace warploom::test
