#pragma once

// The codecs of rare formats need many libraries of their own, which would slow every start.

#include <dlfcn.h>

#include <string_view>

#include "base/fail.h"

namespace warploom::media {

/// A library that stays loaded for the life of the process.
class LazyLibrary {
 public:
  LazyLibrary(const char* name, std::string_view format)
      : name_(name), handle_(dlopen(name, RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    fail(ErrorKind::unsupported, "{} needs {}, which did not load ({}); install it", format, name,
         dlerror());
  }

  template <typename Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    if (address == nullptr)
      fail(ErrorKind::unsupported, "the installed {} lacks {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* name_;
  void* handle_;
};

/// In a struct with a LazyLibrary named `library`, declares a member for one of its functions.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WARPLOOM_LAZY_FUNCTION(name) decltype(::name)* name = library.find<decltype(::name)>(#name)

}  // namespace warploom::media
