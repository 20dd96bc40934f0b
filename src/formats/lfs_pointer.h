#pragma once

#include <string_view>

#include "base/fail.h"
#include "base/parse.h"

namespace warploom::formats {

/// Throws if `contents` is the stub that a clone without Git LFS leaves in place of a large file.
inline void refuse_lfs_pointer(std::string_view contents, std::string_view origin) {
  if (!contents.starts_with("version https://git-lfs")) return;
  std::string_view expected = "more";
  for (std::string_view rest = contents; !rest.empty();) {
    const std::string_view line = take_until(rest, '\n');
    if (line.starts_with("size ")) expected = trim(line.substr(5));
  }
  fail(ErrorKind::bad_data,
       "{} is incomplete: it is a Git LFS pointer of {} bytes, and the real file has {} bytes; run "
       "`git lfs pull` in its folder",
       origin, contents.size(), expected);
}

}  // namespace warploom::formats
