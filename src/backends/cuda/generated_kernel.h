#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/cuda/tensor_map.h"

namespace warploom::cuda {

/// CUDA source for one step, and how to launch it. Addresses, the number of rows and sizes that
/// vary are arguments, so layers and calls that do the same work have the same source.
struct GeneratedKernel {
  /// An expression of type `type` for a size: a literal, or a new one of `sizes` if it varies.
  std::string size(const Dim& dim, std::string_view type = "Index");
  /// Terms, each with its plus sign, for the offset of `index` along an axis.
  std::string offset_along(const compile::Axis& axis, std::string_view index);

  std::string name;    ///< Of the entry point, which takes one `Args`; see kernels/prelude.cuh.
  std::string source;  ///< Follows the prelude.
  std::vector<compile::View> operands;  ///< Args::operands, each at Frame::address.
  std::vector<std::int64_t> sizes;      ///< Args::sizes.
  std::vector<TensorMap> tensor_maps;   ///< Further parameters of the entry point.
  std::int64_t rows = 0;
  std::int64_t blocks = 1;
  int threads = 0;
  std::size_t shared_bytes = 0;  ///< Dynamic shared memory, the same for every use of the source.
  std::size_t workspace_bytes = 0;

  /// Blocks that start early crowd onto the multiprocessors that the step before has left free.
  /// That slows a kernel of a few long-lived blocks.
  bool may_start_early = true;
};

/// The name that kernels know a type by; for a quantised one, that of its format.
std::string type_name(DType dtype);

/// Launches `function`, which was compiled from the kernel's source.
std::unique_ptr<Thunk> make_thunk(GeneratedKernel kernel, CUfunction function);

}  // namespace warploom::cuda
