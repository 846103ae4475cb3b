#pragma once

#include <filesystem>
#include <optional>

namespace reel::detail::host {

// The whole processors, at least one, that the control groups of this process allow; nothing if
// they set no quota. `root` is where /proc and /sys are found.
std::optional<int> processor_quota(const std::filesystem::path& root);

// Where OpenMP binds threads, it binds the program's first to one place, and new threads inherit
// that. Each thread that reel starts calls this to be free to run on all the places.
void unbind_thread();

}  // namespace reel::detail::host
