#include "backends/cuda/tensor_map.h"

namespace warploom::cuda {

CUtensorMap TensorMap::encode(const Frame& frame) const {
  const int bytes = element_bytes(view.dtype);
  std::array<cuuint64_t, 5> sizes{}, strides{};
  std::array<cuuint32_t, 5> box_sizes{}, steps{};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    sizes[i] = axes[i].size;
    // An axis of size 1 has no stride of its own, and the driver wants a multiple of 16.
    strides[i] = axes[i].size > 1 ? axes[i].stride * bytes : Dim(16);
    box_sizes[i] = box[i];
    steps[i] = 1;
  }
  CUtensorMap map;
  check(cuTensorMapEncodeTiled(
            &map, bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
            axes.size(), as_pointer(frame.storages[view.storage] + view.layout.offset * bytes),
            sizes.data(), &strides[1], box_sizes.data(), steps.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing an operand");
  return map;
}

}  // namespace warploom::cuda
