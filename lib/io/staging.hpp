// Giving the files of a V2 checkpoint their names, so that it is whole at every moment. Two files
// cannot change at once, so a staged pair stands in while they do. The folder must be locked.
#pragma once

#include <filesystem>

#include "base/function_ref.hpp"

namespace reel::detail {

// Moves the checkpoint `draft` to `prefix`. If that replaces one, `stand_in` is first told the
// staged prefix.
void place_bundle(const std::filesystem::path& draft, const std::filesystem::path& prefix,
                  FunctionRef<void(const std::filesystem::path&)> stand_in);

// Finishes the replacements that killed saves left half done, and removes their staged files.
void finish_interrupted(const std::filesystem::path& folder);

// Removes the index first, so that what is left never passes for a checkpoint.
void remove_bundle(const std::filesystem::path& prefix);

}  // namespace reel::detail
