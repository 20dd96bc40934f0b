#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/fail.h"

namespace warploom {

/// A library that is opened at run time, and stays loaded for the life of the process.
class SharedLibrary {
 public:
  /// A path, or a file's name for the system to look for.
  explicit SharedLibrary(const std::filesystem::path& file);

  /// The first of these that is for this system and opens. If none does, the error starts with
  /// `need`, such as "TIFF needs libtiff".
  static SharedLibrary require(std::initializer_list<std::filesystem::path> files, ErrorKind kind,
                               std::string_view need);

  explicit operator bool() const { return handle_ != nullptr; }
  /// Why it did not open.
  const std::string& problem() const { return problem_; }

  /// Null if it has no such symbol.
  void* address_of(const char* symbol) const;

  template <typename Function>
  Function* find(const char* symbol) const {
    void* address = address_of(symbol);
    if (address == nullptr)
      fail(ErrorKind::unsupported, "the installed {} lacks {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_, problem_;
  void* handle_ = nullptr;
};

/// In a struct with a SharedLibrary named `library`, declares a member for one of its functions.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WARPLOOM_LAZY_FUNCTION(name) decltype(::name)* name = library.find<decltype(::name)>(#name)

/// The file that Warploom's own library was loaded from.
std::filesystem::path library_path();

/// Beside that: libwarploom-NAME.so, or .dll.
std::filesystem::path plugin_path(std::string_view name);

}  // namespace warploom
