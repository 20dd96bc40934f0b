#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/mapped_file.h"

namespace warploom::formats {

/// Bytes, and what keeps them alive.
struct Record {
  std::span<const std::byte> bytes;
  std::shared_ptr<const ArrayOwner> owner;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
};

/// The files of the zip at `path`, which `file` maps, named without their one top folder. PyTorch
/// stores them as they are; any that another tool has compressed are unpacked to a temporary file.
std::map<std::string, Record, std::less<>> read_archive(
    const std::filesystem::path& path, const std::shared_ptr<const MappedFile>& file);

}  // namespace warploom::formats
