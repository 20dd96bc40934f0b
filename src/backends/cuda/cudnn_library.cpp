#include "backends/cuda/cudnn_library.h"

#include <optional>

namespace warploom::cuda {

const Cudnn* find_cudnn() {
  static const std::optional<Cudnn> found = []() -> std::optional<Cudnn> {
    constexpr std::size_t oldest_version = 91400;
    // NVIDIA's Python package lies beside ours.
    SharedLibrary library(library_path().replace_filename("../../nvidia/cudnn/lib/libcudnn.so.9"));
    if (!library) library = SharedLibrary("libcudnn.so.9");
    if (!library || library.find<decltype(cudnnGetVersion)>("cudnnGetVersion")() < oldest_version)
      return std::nullopt;
    return Cudnn{library};
  }();
  return found ? &*found : nullptr;
}

void destroy_cudnn_handle(cudnnHandle_t handle) { find_cudnn()->cudnnDestroy(handle); }

}  // namespace warploom::cuda
