#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace warploom {

enum class CgroupVersion { v1, v2 };

struct Cgroup {
  CgroupVersion version;
  std::filesystem::path folder;
};

/// The groups whose limits on `controller` bind this process: its own and each visible one above.
/// `root` stands for "/".
std::vector<Cgroup> own_cgroups(std::string_view controller, const std::filesystem::path& root);

/// The number after `key` in a file of lines such as "MemAvailable: 1024 kB".
std::optional<std::size_t> figure_in(const std::filesystem::path& path, std::string_view key);

}  // namespace warploom
