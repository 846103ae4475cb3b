// What readers refuse at once. Each is far above real use.
#pragma once

#include <cstdint>

namespace reel::detail {

inline constexpr int most_axes = 254;
inline constexpr int most_nesting = 100;  // of messages, JSON, functions, branches and loops
inline constexpr std::uint64_t most_key_bytes = 60'000;
inline constexpr std::uint64_t most_header_bytes = 100 << 20;
inline constexpr std::uint64_t most_message_bytes = INT32_MAX;  // protobuf's own

}  // namespace reel::detail
