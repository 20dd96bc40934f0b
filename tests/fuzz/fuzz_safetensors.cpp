#include "harness.h"
#include "warploom/checkpoint.h"

namespace warploom {
namespace {

/// Few edits would get past the stated length, so it is made to end where the JSON seems to.
std::string with_header_length(std::string_view bytes) {
  std::string file(bytes);
  std::size_t end = file.find("}}", 8);
  if (end == file.npos || file[7] != 0) return file;
  end = std::min(file.find_first_not_of(' ', end + 2), file.size());
  for (int i = 0; i < 8; ++i) file[i] = static_cast<char>((end - 8) >> (8 * i));
  return file;
}

}  // namespace

void fuzz::consume(std::string_view bytes) {
  use(Checkpoint(put_file("model.safetensors", with_header_length(bytes))).weights());
}

}  // namespace warploom
