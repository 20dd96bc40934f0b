#include "formats/limits.h"

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"

namespace warploom::formats {

void check_shape(const Shape& shape) {
  if (shape.size() > max_rank) {
    reject("a shape has {} axes, and the limit is {}", shape.size(), max_rank);
  }
  if (element_count(shape) == 0) {
    Shape filled = shape;
    std::ranges::replace(filled, 0, 1);
    element_count(filled);
  }
  if (!shape.empty() && std::ranges::max(shape) > max_axis_size) {
    reject("shape {} has an axis past the limit of {}", to_string(shape), max_axis_size);
  }
}

std::string read_model_text(const std::filesystem::path& path, std::size_t max_bytes) {
  const File file = File::regular(path, "read");
  if (const auto size = static_cast<std::size_t>(file.size()); size > max_bytes) {
    fail(ErrorKind::unsupported, "{} has {} bytes, and the limit for such a file is {} MiB",
         path.string(), size, max_bytes >> 20);
  }
  return read_text_file(path);
}

}  // namespace warploom::formats
