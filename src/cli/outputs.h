#pragma once

// Minutes of work must not end at a file that could never have been written.

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace warploom::cli {

/// Creates the folder of `file`, and throws unless the file can be put there.
void prepare_output(const std::filesystem::path& file);

/// The same for the output of each of `sources`, of which no two may share one.
void prepare_outputs(const std::vector<std::string>& sources,
                     const std::function<std::filesystem::path(const std::string&)>& output_of);

/// Throws if writing `file` would destroy anything. The message offers --overwrite or
/// `alternative`.
void protect(const std::filesystem::path& file, std::string_view alternative);

}  // namespace warploom::cli
