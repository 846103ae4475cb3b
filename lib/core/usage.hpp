#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

namespace reel::detail {

// The bytes that an allocator has handed out.
struct Usage {
  void add(std::size_t bytes) { most = std::max(most, now += bytes); }
  // As it is; and from here `most` starts again.
  Usage take() { return {now, std::exchange(most, now)}; }

  std::size_t now = 0;
  std::size_t most = 0;
};

}  // namespace reel::detail
