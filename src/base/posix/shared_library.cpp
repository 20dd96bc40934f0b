#include "base/shared_library.h"

#include <dlfcn.h>

namespace warploom {

SharedLibrary::SharedLibrary(const std::filesystem::path& file)
    : name_(file.filename()), handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) problem_ = dlerror();
}

void* SharedLibrary::address_of(const char* symbol) const { return dlsym(handle_, symbol); }

std::filesystem::path library_path() {
  static const char anchor = 0;
  Dl_info info{};
  if (dladdr(&anchor, &info) == 0) fail(ErrorKind::internal, "cannot locate the Warploom library");
  return info.dli_fname;
}

}  // namespace warploom
