#include "cli/outputs.h"

#include <cerrno>
#include <map>

#include "base/fail.h"
#include "base/files.h"

namespace warploom::cli {

namespace fs = std::filesystem;

void prepare_output(const fs::path& file) {
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  create_folder(folder);
  // A device or a pipe, such as /dev/stdout, is written in place.
  const bool is_special = path_exists(file) && fs::is_other(file);
  if (!is_special && !can_write_in(folder)) fail_on_file("write", file, errno);
  if (path_exists(file) && fs::is_directory(file)) fail_on_file("write", file, EISDIR);
}

void prepare_outputs(const std::vector<std::string>& sources,
                     const std::function<fs::path(const std::string&)>& output_of) {
  std::map<fs::path, std::string> outputs;
  for (const std::string& source : sources) {
    const auto [entry, added] = outputs.emplace(output_of(source), source);
    if (added) continue;
    reject("{} and {} would both be written to {}", entry->second, source, entry->first.string());
  }
  for (const auto& [file, source] : outputs) prepare_output(file);
}

void protect(const fs::path& file, std::string_view alternative) {
  std::error_code error;
  if (!fs::is_regular_file(file, error) || fs::is_empty(file, error)) return;
  reject("{} exists already; give --overwrite to replace it, or {}", file.string(), alternative);
}

}  // namespace warploom::cli
