#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/console.h"
#include "media/file_names.h"

namespace warploom::cli {

using media::has_extension;

/// Replaces each folder among `names` by the wanted files in it, sorted. A folder without any is an
/// error, which calls them `kind`. Inner folders that hold such files get a warning.
std::vector<std::string> expand_folders(
    const std::vector<std::string>& names,
    const std::function<bool(const std::filesystem::path&)>& is_wanted, std::string_view kind,
    Console& console);

}  // namespace warploom::cli
