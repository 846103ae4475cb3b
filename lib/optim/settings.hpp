// Checks of the numbers that optimizers and averages are made with.
#pragma once

#include <string_view>

#include "core/fail.hpp"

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

}  // namespace reel::detail
