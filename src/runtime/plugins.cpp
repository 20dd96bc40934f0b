#include "runtime/plugins.h"

#include <dlfcn.h>

#include <algorithm>

#include "base/digest.h"
#include "base/fail.h"
#include "base/mapped_file.h"

namespace warploom::runtime {
namespace {

std::filesystem::path plugin_path(std::string_view name) {
  return library_path().parent_path() / fmt::format("libwarploom-{}.so", name);
}

}  // namespace

std::filesystem::path library_path() {
  static const char anchor = 0;
  Dl_info info{};
  if (dladdr(&anchor, &info) == 0) fail(ErrorKind::internal, "cannot locate the Warploom library");
  return info.dli_fname;
}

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
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorKind::device, "the {} backend lacks its driver or a library ({})", name, dlerror());
  }
  const auto entry = reinterpret_cast<PluginEntry>(dlsym(library, "warploom_plugin"));
  if (entry == nullptr || entry()->abi_version != plugin_abi_version) {
    fail(ErrorKind::device, "{} belongs to another version of Warploom; build it again",
         path.string());
  }
  return *entry();
}

}  // namespace warploom::runtime
