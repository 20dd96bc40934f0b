#include "base/cgroups.h"

#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace warploom {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& names, std::string_view controller) {
  return ("," + names + ",").find("," + std::string(controller) + ",") != std::string::npos;
}

/// This process's group, from lines such as "4:cpu,cpuacct:/a/b" (v1) and "0::/a/b" (v2).
std::optional<fs::path> own_group(std::string_view controller, CgroupVersion version,
                                  const fs::path& root) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string names;
  std::string group;
  while (std::getline(file, id, ':') && std::getline(file, names, ':') &&
         std::getline(file, group)) {
    if (version == CgroupVersion::v2 ? names.empty() : lists(names, controller)) return group;
  }
  return std::nullopt;
}

struct Mount {
  CgroupVersion version;
  fs::path top_group;  ///< The group that appears at the mount point.
  fs::path point;
};

/// From "id parent device top-group point options... - type source super-options".
std::optional<Mount> parse_mount(const std::string& line, std::string_view controller) {
  if (line.find(" - cgroup") == std::string::npos) return std::nullopt;
  std::istringstream fields(line);
  std::string skipped;
  std::string top_group;
  std::string point;
  fields >> skipped >> skipped >> skipped >> top_group >> point;
  while (fields >> skipped && skipped != "-") continue;
  std::string type;
  std::string options;
  fields >> type >> skipped >> options;
  if (type == "cgroup2") return Mount{CgroupVersion::v2, top_group, point};
  if (lists(options, controller)) return Mount{CgroupVersion::v1, top_group, point};
  return std::nullopt;
}

}  // namespace

std::optional<std::size_t> figure_in(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    std::string name;
    std::size_t figure = 0;
    if (std::istringstream(line) >> name >> figure && name == key) return figure;
  }
  return std::nullopt;
}

std::vector<Cgroup> own_cgroups(std::string_view controller, const fs::path& root) {
  std::vector<Cgroup> groups;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::optional<Mount> mount = parse_mount(line, controller);
    const std::optional<fs::path> group =
        mount ? own_group(controller, mount->version, root) : std::nullopt;
    if (!group) continue;
    groups.push_back({mount->version, root / mount->point.relative_path()});
    for (const fs::path& name : group->lexically_relative(mount->top_group)) {
      if (name == "." || name == "..") break;
      groups.push_back({mount->version, groups.back().folder / name});
    }
  }
  return groups;
}

}  // namespace warploom
