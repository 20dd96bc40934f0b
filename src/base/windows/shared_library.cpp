#include "base/shared_library.h"

#include <system_error>

#include "base/windows/system.h"

namespace warploom {

// Neither the current folder nor the PATH is searched.
SharedLibrary::SharedLibrary(const std::filesystem::path& file)
    : name_(file.filename().string()),
      handle_(LoadLibraryExW(file.c_str(), nullptr,
                             LOAD_LIBRARY_SEARCH_DEFAULT_DIRS |
                                 (file.is_absolute() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0))) {
  if (handle_ == nullptr) problem_ = name_ + ": " + std::system_category().message(GetLastError());
}

void* SharedLibrary::address_of(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

std::filesystem::path library_path() {
  static const wchar_t anchor = 0;
  HMODULE module = nullptr;
  std::wstring path(32'768, L'\0');
  if (!GetModuleHandleExW(
          GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
          &anchor, &module)) {
    fail(ErrorKind::internal, "cannot locate the Warploom library");
  }
  path.resize(GetModuleFileNameW(module, path.data(), path.size()));
  return path;
}

}  // namespace warploom
