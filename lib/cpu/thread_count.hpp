#pragma once

#include <filesystem>
#include <optional>

namespace reel::detail::host {

// The whole processors, at least one, that the control groups of this process allow; nothing if
// they set no quota. `root` is where /proc and /sys are found.
std::optional<int> processor_quota(const std::filesystem::path& root);

}  // namespace reel::detail::host
