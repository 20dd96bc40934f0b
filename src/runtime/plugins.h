#pragma once

#include <array>
#include <string_view>

#include "runtime/backend.h"

namespace warploom::runtime {

/// The backends that are plug-ins, in the order that "auto" prefers them.
constexpr std::array<std::string_view, 2> plugin_names{"cuda", "vulkan"};

/// A digest of the plug-in that serves a device. Empty for the CPU, which is part of the library.
std::string build_of(const DeviceInfo& device);

/// Loads libwarploom-NAME.so from this library's folder; it stays loaded. Throws with the reason if
/// it, or something that it needs, is missing.
const Plugin& load_plugin(std::string_view name);

}  // namespace warploom::runtime
