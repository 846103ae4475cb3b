#include "base/control_groups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>

namespace reel::detail {

std::vector<std::filesystem::path> control_groups(std::string_view controller,
                                                  const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "number:controllers:path". Version 2 names no controllers.
  for (std::string line; std::getline(groups, line);) {
    const std::size_t first = line.find(':') + 1;
    const std::size_t second = line.find(':', first);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first, second - first);
    if (!controllers.empty() &&
        ("," + controllers + ",").find(fmt::format(",{},", controller)) == std::string::npos) {
      continue;
    }
    auto group = std::filesystem::path(line.substr(second + 1)).relative_path();
    for (bool at_top = false; !at_top; group = group.parent_path()) {
      at_top = group.empty();
      folders.push_back(root / "sys/fs/cgroup" / controllers / group);
    }
  }
  return folders;
}

std::size_t memory_limit(const std::filesystem::path& root) {
  std::size_t least = SIZE_MAX;
  for (const std::filesystem::path& folder : control_groups("memory", root)) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      std::ifstream file(folder / name);
      file.imbue(std::locale::classic());
      if (std::size_t bytes = 0; file >> bytes) least = std::min(least, bytes);
    }
  }
  return least;
}

}  // namespace reel::detail
