#pragma once

// Which devices the tests use: those of every backend, or of the ones that WARPLOOM_TEST_DEVICES
// lists, as in "cpu,cuda".

#include <optional>
#include <string>
#include <vector>

#include "warploom/device.h"

namespace warploom::test {

/// list_devices(), for the chosen backends.
const std::vector<DeviceInfo>& test_devices();

/// Why the tests leave out a backend, such as "vulkan", if they do.
std::optional<std::string> why_untested(const std::string& backend);

/// Whether the device of this name is a software driver, too slow for real models.
bool is_software(const std::string& name);

/// Opened once for all tests, so that its kernels are compiled once too. It has no disk cache.
const Device& shared_device(const std::string& name);

}  // namespace warploom::test
