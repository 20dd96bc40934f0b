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
  std::uint32_t checksum = 0;  ///< Its CRC-32, or 0 if that is not known or has been checked.

  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
};

/// The files of the zip at `path`, which `file` maps, named without their one top folder. PyTorch
/// stores them as they are; any that another tool has compressed are unpacked to a temporary file.
std::map<std::string, Record, std::less<>> read_archive(
    const std::filesystem::path& path, const std::shared_ptr<const MappedFile>& file);

/// Reads all of a record of the zip at `path`, and throws unless it has its checksum.
void check_record(const Record& record, const std::string& name, const std::filesystem::path& path);

}  // namespace warploom::formats
