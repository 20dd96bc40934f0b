#pragma once

#include <memory>

#include "formats/file_source.h"

namespace warploom::formats {

std::shared_ptr<FileSource> open_folder(std::filesystem::path path);

/// The files under `name` in another source.
std::shared_ptr<FileSource> open_subfolder(std::shared_ptr<FileSource> parent,
                                           const std::string& name);

}  // namespace warploom::formats
