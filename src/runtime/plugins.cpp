#include "runtime/plugins.h"

#include <algorithm>

#include "base/digest.h"
#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/shared_library.h"

namespace warploom::runtime {

std::string build_of(const DeviceInfo& device) {
  const std::string name = device.name.substr(0, device.name.find(':'));
  if (std::ranges::find(plugin_names, name) == plugin_names.end()) return {};
  return to_hex(digest_of(MappedFile(plugin_path(name)).bytes()));
}

const Plugin& load_plugin(std::string_view name) {
  const std::filesystem::path path = plugin_path(name);
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    fail(ErrorKind::device, "this build has no {} backend; install its toolkit and build again",
         name);
  }
  const SharedLibrary library(path);
  if (!library) {
    fail(ErrorKind::device, "the {} backend lacks its driver or a library ({}){}", name,
         library.problem(),
         name == "cuda" ? "; pip's extra warploom[cuda] has all but the driver" : "");
  }
  const auto entry = reinterpret_cast<PluginEntry>(library.address_of("warploom_plugin"));
  if (entry == nullptr || entry()->abi_version != plugin_abi_version) {
    fail(ErrorKind::device, "{} belongs to another version of Warploom; build it again",
         path.string());
  }
  return *entry();
}

}  // namespace warploom::runtime
