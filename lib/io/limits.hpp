// What readers refuse at once. Each is far above real use.
#pragma once

#include <cstdint>

#include "core/limits.hpp"

namespace reel::detail {

inline constexpr std::uint64_t most_key_bytes = 60'000;
inline constexpr std::uint64_t most_header_bytes = 100 << 20;
inline constexpr std::int64_t most_compared_parts = 100'000'000;  // pairs, of one tensor
inline constexpr std::uint64_t most_message_bytes = INT32_MAX;    // protobuf's own

}  // namespace reel::detail
