#include "base/shared_library.h"

namespace warploom {

SharedLibrary SharedLibrary::require(std::initializer_list<std::filesystem::path> files,
                                     ErrorKind kind, std::string_view need) {
  std::string problem;
  for (const std::filesystem::path& file : files) {
    if ((file.extension() == ".dll") != (library_path().extension() == ".dll")) continue;
    SharedLibrary library(file);
    if (library) return library;
    if (problem.empty()) problem = library.problem();
  }
  fail(kind, "{}, which did not load ({}); install it", need, problem);
}

std::filesystem::path plugin_path(std::string_view name) {
  const std::filesystem::path own = library_path();
  return own.parent_path() / fmt::format("libwarploom-{}{}", name, own.extension().string());
}

}  // namespace warploom
