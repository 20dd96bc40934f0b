#pragma once

#include <cudnn.h>

#include "base/shared_library.h"

namespace warploom::cuda {

/// The functions of cuDNN, which is optional.
struct Cudnn {
  SharedLibrary library;
  WARPLOOM_LAZY_FUNCTION(cudnnBackendCreateDescriptor);
  WARPLOOM_LAZY_FUNCTION(cudnnBackendDestroyDescriptor);
  WARPLOOM_LAZY_FUNCTION(cudnnBackendExecute);
  WARPLOOM_LAZY_FUNCTION(cudnnBackendFinalize);
  WARPLOOM_LAZY_FUNCTION(cudnnBackendGetAttribute);
  WARPLOOM_LAZY_FUNCTION(cudnnBackendSetAttribute);
  WARPLOOM_LAZY_FUNCTION(cudnnCreate);
  WARPLOOM_LAZY_FUNCTION(cudnnDestroy);
  WARPLOOM_LAZY_FUNCTION(cudnnGetErrorString);
  WARPLOOM_LAZY_FUNCTION(cudnnGetLastErrorString);
  WARPLOOM_LAZY_FUNCTION(cudnnGetVersion);
  WARPLOOM_LAZY_FUNCTION(cudnnSetStream);
};

/// Null if there is none, or none with fused attention.
const Cudnn* find_cudnn();

void destroy_cudnn_handle(cudnnHandle_t handle);

}  // namespace warploom::cuda
