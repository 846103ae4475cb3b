// What is slow to work out, such as machine code and the fastest algorithm, kept between processes.
// Losing it costs only time, so a folder that cannot be written is no error.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reel::detail::gpu {

// `key` names all that the value depends on. A damaged entry counts as missing.
std::optional<std::string> read_cached(std::string_view key);

void write_cached(std::string_view key, std::string_view value);

}  // namespace reel::detail::gpu
