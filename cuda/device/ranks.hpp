#pragma once

#include <cstring>

#include "device/functions.hpp"

namespace reel::detail::gpu {

inline constexpr Unsigned rank_of_nan = ~Unsigned{0};

// A number that sorts as element `i` does. The zeros are equal, and NaN comes last.
REEL_DEVICE Unsigned rank_of(const Elements& x, Whole i) {
  constexpr Unsigned sign = Unsigned{1} << 63;
  if (x.type < Type::float16) {
    return x.get<Unsigned>(i) ^ (x.type == Type::uint64 ? 0 : sign);
  }
  const double value = x.get<double>(i) + 0.0;
  Unsigned bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return is_nan(value) ? rank_of_nan : (bits & sign) != 0 ? ~bits : bits | sign;
}

struct Ranked {
  REEL_DEVICE bool comes_before(const Ranked& other) const {
    return rank != other.rank ? rank < other.rank : position < other.position;
  }

  Unsigned rank;
  Whole position;
};

}  // namespace reel::detail::gpu
