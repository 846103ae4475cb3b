// Parts of reel that are loaded on first use.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reel::detail {

// Throws NotFound, with `complaint`.
void* open_library(const std::string& path, std::string_view complaint);

// Nothing if it is unset or empty.
std::optional<std::string> from_environment(const char* variable);

// The file `name` beside reel's library if there is one, and else just `name`, for the loader to
// search.
std::string beside_library(const char* name);

}  // namespace reel::detail
