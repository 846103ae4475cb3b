// Checks of the numbers that layers, optimizers and the like are made with.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/fail.hpp"

namespace reel::detail {

// Each takes the owner and the setting, as in "RMSProp: decay", and refuses NaN.

inline void require_share(std::string_view what, double value) {
  if (value >= 0 && value <= 1) return;
  fail("{} must be in [0, 1], got {}", what, value);
}

inline void require_above_zero(std::string_view what, double value) {
  if (value > 0) return;
  fail("{} must be positive, got {}", what, value);
}

inline std::int64_t count_at_least(std::int64_t least, std::int64_t count, std::string_view what) {
  if (count < least) fail("{} must be at least {}, got {}", what, least, count);
  return count;
}

inline std::int64_t positive_count(std::int64_t count, std::string_view what) {
  return count_at_least(1, count, what);
}

}  // namespace reel::detail
