#pragma once

#include <filesystem>

#include "formats/torch/archive.h"
#include "formats/weight_store.h"

namespace warploom::formats {

/// Maps the tensors of a file that torch.save wrote, as a zip or in the legacy format. Only the
/// records of tensors are interpreted, so none of the code that a pickle may name runs.
WeightStore map_torch(const std::filesystem::path& path);

/// Elements of a storage. None of the numbers is negative.
struct TensorView {
  DType dtype = DType::f32;
  Shape shape, strides;
  std::int64_t offset = 0;
};

/// Throws if the view leaves the storage.
StoredWeight weight_in(const Record& storage, const std::string& name, const TensorView& view);

}  // namespace warploom::formats
