// The logarithm of the gamma function and its derivatives, on a double or a vector of them.
#pragma once

#include <cmath>
#include <numbers>

#include "core/gamma.hpp"
#include "cpu/simd/guarded.hpp"

namespace reel::detail::host::simd {

// BySign, for vectors too. Each function sees only its own kind of x.
struct LanesBySign : BySign {
  using BySign::operator();

  template <class Positive, class Negative>
  Doubles operator()(Doubles x, const Positive& positive, const Negative& negative) const {
    const auto is_positive = x > Doubles(0);
    const Doubles result = positive(select(is_positive, x, Doubles(1)));
    if (xsimd::all(is_positive)) return result;
    return select(is_positive, result, negative(select(is_positive, Doubles(-0.5), x)));
  }
};

template <class X>
X digamma(X x) {
  return digamma_of(x, LanesBySign());
}

// The recurrence moves x up to where Stirling's series is exact. xsimd 8's lgamma is far off for
// some inputs.
inline Doubles positive_log_gamma(Doubles x) {
  const auto is_root = (x == Doubles(1)) | (x == Doubles(2));
  Doubles product(1);
  for (int step = 0; step < 12; ++step, x += 1.0) product *= x;
  const Doubles w = 1.0 / (x * x);
  const Doubles series =
      (1.0 / 12 - w * (1.0 / 360 - w * (1.0 / 1260 - w * (1.0 / 1680 - w / 1188.0)))) / x;
  constexpr double half_log_two_pi = 0.91893853320467274;
  return select(is_root, Doubles(0),
                (x - 0.5) * xsimd::log(x) - x + half_log_two_pi + series - xsimd::log(product));
}

inline Doubles log_gamma(Doubles x) {
  return LanesBySign()(x, positive_log_gamma, [](Doubles y) {
    return xsimd::log(std::numbers::pi / xsimd::abs(xsimd::sin(half_turns(y)))) -
           positive_log_gamma(1.0 - y);
  });
}

inline double log_gamma(double x) {
  int sign = 0;  // std::lgamma keeps this in a global
  return lgamma_r(x, &sign);
}

// Derivative number n >= 1 of digamma.
template <class X>
X polygamma(X n, X x) {
  return polygamma_of(n, log_gamma(n + 1.0), x, LanesBySign());
}

}  // namespace reel::detail::host::simd
