#include "formats/torch/archive.h"

#include <minizip/unzip.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/files.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "formats/limits.h"

namespace warploom::formats {
namespace {

/// Weights hardly compress, apart from small tensors of zeros.
constexpr std::uint64_t max_growth = 16, growth_slack = 64 << 20;

[[noreturn]] void damaged(const std::filesystem::path& path, const std::string& name) {
  fail(ErrorKind::bad_data, "{} is damaged at {}; delete it and download it again", path.string(),
       repair_utf8(name));
}

/// The bytes of the stored entry whose record in the directory starts at `at`. Debian 12's minizip
/// misreads the 64-bit sizes and offsets that a file of over 4 GiB has, so they are read here.
std::optional<std::string_view> stored_bytes(std::string_view zip, std::uint64_t at) {
  const auto bytes = [&](std::uint64_t start, std::uint64_t size) {
    return zip.substr(std::min<std::uint64_t>(start, zip.size()), size);
  };
  const auto number = [&](std::uint64_t start, int size) {
    return little_endian(bytes(start, size));
  };
  std::array fields{number(at + 24, 4), number(at + 20, 4), number(at + 42, 4)};
  std::uint64_t extra = at + 46 + number(at + 28, 2);
  const std::uint64_t end = extra + number(at + 30, 2);
  while (extra < end && number(extra, 2) != 1) extra += 4 + number(extra + 2, 2);
  // The extra field with id 1 holds those of the three that did not fit.
  for (std::uint64_t& field : fields) {
    if (field == 0xFFFFFFFF && extra < end) field = number(std::exchange(extra, extra + 8) + 4, 8);
  }
  const auto [size, packed_size, header] = fields;
  if (bytes(header, 4) != "PK\3\4" || size != packed_size) return std::nullopt;
  const std::string_view data =
      bytes(header + 30 + number(header + 26, 2) + number(header + 28, 2), size);
  return data.size() == size ? std::optional(data) : std::nullopt;
}

/// Appends the open entry. False if it is not what the directory says.
bool unpack(unzFile zip, std::uint64_t size, const File& out) {
  std::array<char, 1 << 16> block{};
  while (size > 0) {
    const int count = unzReadCurrentFile(zip, block.data(), block.size());
    if (count <= 0 || static_cast<std::uint64_t>(count) > size) return false;
    out.write({block.data(), static_cast<std::size_t>(count)});
    size -= count;
  }
  return unzCloseCurrentFile(zip) == UNZ_OK;  // This checks the CRC.
}

/// Lets minizip read the mapped file, as it cannot open every name on Windows.
struct ZipCursor {
  unzFile open() {
    zlib_filefunc64_def calls{
        .zopen64_file = [](void* self, const void*, int) { return self; },
        .zread_file = [](void* self, void*, void* to, uLong size) -> uLong {
          auto& [bytes, at] = *static_cast<ZipCursor*>(self);
          const std::size_t count =
              at < bytes.size() ? bytes.copy(static_cast<char*>(to), size, at) : 0;
          at += count;
          return count;
        },
        .ztell64_file = [](void* self, void*) -> ZPOS64_T {
          return static_cast<ZipCursor*>(self)->at;
        },
        .zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
          auto& [bytes, at] = *static_cast<ZipCursor*>(self);
          at = offset + (origin == ZLIB_FILEFUNC_SEEK_CUR   ? at
                         : origin == ZLIB_FILEFUNC_SEEK_END ? bytes.size()
                                                            : 0);
          return 0;
        },
        .zclose_file = [](void*, void*) { return 0; },
        .zerror_file = [](void*, void*) { return 0; },
        .opaque = this};
    return unzOpen2_64("", &calls);
  }

  std::string_view bytes;
  std::uint64_t at = 0;
};

}  // namespace

std::map<std::string, Record, std::less<>> read_archive(
    const std::filesystem::path& path, const std::shared_ptr<const MappedFile>& file) {
  ZipCursor cursor{file->text()};
  const std::unique_ptr<void, int (*)(unzFile)> owner(cursor.open(), unzClose);
  unzFile zip = owner.get();
  if (zip == nullptr) {
    fail(ErrorKind::bad_data,
         "{} is incomplete: it is a zip without its directory; delete it and download it again",
         path.string());
  }
  std::map<std::string, Record, std::less<>> records;
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> unpacked;
  std::optional<File> scratch;
  const std::uint64_t most = file->bytes().size() * max_growth + growth_slack;
  for (int status = unzGoToFirstFile(zip); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip)) {
    unz_file_info64 info{};
    std::array<char, 1024> text{};
    if (status != UNZ_OK || records.size() + unpacked.size() >= max_entries ||
        unzGetCurrentFileInfo64(zip, &info, text.data(), text.size() - 1, nullptr, 0, nullptr, 0) !=
            UNZ_OK) {
      damaged(path, "its directory");
    }
    const std::string whole = text.data(), name = whole.substr(whole.find('/') + 1);
    if (info.compression_method == 0) {
      const std::optional<std::string_view> data = stored_bytes(file->text(), unzGetOffset64(zip));
      if (!data) damaged(path, whole);
      records[name] = {std::as_bytes(std::span(*data)), file, static_cast<std::uint32_t>(info.crc)};
      continue;
    }
    if (unzOpenCurrentFile(zip) != UNZ_OK) damaged(path, whole);
    if (!scratch) scratch = File::scratch();
    const std::uint64_t start = scratch->size();
    if (info.uncompressed_size > most - start) {
      fail(ErrorKind::unsupported, "{} unpacks to more than {} times its size, which is the limit",
           path.string(), max_growth);
    }
    if (!unpack(zip, info.uncompressed_size, *scratch)) damaged(path, whole);
    unpacked[name] = {start, info.uncompressed_size};
  }
  if (!scratch) return records;
  const auto copy = std::make_shared<const MappedFile>(scratch->location());
  for (const auto& [name, place] : unpacked) {
    records[name] = {copy->bytes().subspan(place.first, place.second), copy};
  }
  return records;
}

void check_record(const Record& record, const std::string& name,
                  const std::filesystem::path& path) {
  const auto* bytes = reinterpret_cast<const Bytef*>(record.bytes.data());
  if (record.checksum != 0 && crc32_z(0, bytes, record.bytes.size()) != record.checksum)
    damaged(path, name);
}

}  // namespace warploom::formats
