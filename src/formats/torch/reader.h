#pragma once

#include <filesystem>

#include "formats/weight_store.h"

namespace warploom::formats {

/// Maps the tensors of a file that torch.save wrote, as a zip or in the legacy format. Only the
/// records of tensors are interpreted, so none of the code that a pickle may name runs.
WeightStore map_torch(const std::filesystem::path& path);

}  // namespace warploom::formats
