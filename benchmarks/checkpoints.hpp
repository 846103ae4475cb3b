// What saving and restoring cost.
#pragma once

#include <filesystem>

namespace bench {

// Saves 1 GiB of variables in `folder` and restores them. Prints JSON with the seconds of each, and
// the share by which the peak of memory grew.
void print_checkpoint_costs(const std::filesystem::path& folder);

}  // namespace bench
