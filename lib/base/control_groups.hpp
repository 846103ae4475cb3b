// The limits that a container sets.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

namespace reel::detail {

// The folders of this process's groups for a controller such as "cpu", and of all groups above
// them, whose limits count too. `root` is where /proc and /sys are found.
std::vector<std::filesystem::path> control_groups(std::string_view controller,
                                                  const std::filesystem::path& root);

// In bytes; SIZE_MAX if there is none.
std::size_t memory_limit(const std::filesystem::path& root = "/");

}  // namespace reel::detail
