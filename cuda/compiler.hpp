#pragma once

#include <string>

namespace reel::detail::gpu {

// The kernel called `name` in `source`, for the current GPU. It is kept for the life of the
// process.
const void* compiled(const std::string& source, const char* name);

}  // namespace reel::detail::gpu
