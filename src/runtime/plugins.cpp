#include "runtime/plugins.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace warploom::runtime {

std::filesystem::path library_path() {
  static const char anchor = 0;
  Dl_info info{};
  if (dladdr(&anchor, &info) == 0) fail(ErrorKind::internal, "cannot locate the Warploom library");
  return info.dli_fname;
}

const Plugin& load_plugin(std::string_view name) {
  const std::filesystem::path path =
      library_path().parent_path() / fmt::format("libwarploom-{}.so", name);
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
