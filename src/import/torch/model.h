#pragma once

#include <filesystem>

#include "import/model_file.h"

namespace warploom::torch {

/// A .pt2 file. `origin` is what messages call it.
std::shared_ptr<const imports::ModelFile> open_model(const std::filesystem::path& path,
                                                     const std::string& origin);

}  // namespace warploom::torch
