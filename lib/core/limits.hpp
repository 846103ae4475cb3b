// What is refused at once, wherever it comes from. Each is far above real use.
#pragma once

namespace reel::detail {

inline constexpr int most_axes = 254;
inline constexpr int most_outputs = 1 << 16;  // of one node
inline constexpr int most_nesting = 100;  // of messages, JSON, lists, functions, branches and loops

}  // namespace reel::detail
