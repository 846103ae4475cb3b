// The logarithm of the gamma function and its derivatives, on a double or a vector of them.
#pragma once

#include <cmath>
#include <numbers>

#include "cpu/simd/guarded.hpp"

namespace reel::detail::host::simd {

// `positive` of x, or where x is negative `negative` of it. Each sees only its own kind.
template <class Positive, class Negative>
double by_sign(double x, const Positive& positive, const Negative& negative) {
  if (x > 0) return positive(x);
  return x == std::floor(x) ? NAN : negative(x);
}

template <class Positive, class Negative>
Doubles by_sign(Doubles x, const Positive& positive, const Negative& negative) {
  const auto is_positive = x > Doubles(0);
  const Doubles result = positive(select(is_positive, x, Doubles(1)));
  if (xsimd::all(is_positive)) return result;
  return select(is_positive, result, negative(select(is_positive, Doubles(-0.5), x)));
}

// The angle pi x, within a quarter turn of 0.
template <class X>
X half_turns(X x) {
  using std::nearbyint;
  return std::numbers::pi * (x - nearbyint(x));
}

// The recurrence moves x up to where the asymptotic series is exact.
template <class X>
X positive_digamma(X x) {
  using std::log;
  X sum(0.0);
  for (int step = 0; step < 12; ++step, x += 1.0) sum += 1.0 / x;
  const X w = 1.0 / (x * x);
  const X series =
      w *
      (1.0 / 12 -
       w * (1.0 / 120 - w * (1.0 / 252 - w * (1.0 / 240 - w * (1.0 / 132 - w * (691.0 / 32760))))));
  return log(x) - 0.5 / x - series - sum;
}

template <class X>
X digamma(X x) {
  using std::tan;
  return by_sign(x, positive_digamma<X>, [](X y) {
    return positive_digamma(1.0 - y) - std::numbers::pi / tan(half_turns(y));
  });
}

// Likewise, by Stirling's series. xsimd 8's lgamma is far off for some inputs.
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
  return by_sign(x, positive_log_gamma, [](Doubles y) {
    return xsimd::log(std::numbers::pi / xsimd::abs(xsimd::sin(half_turns(y)))) -
           positive_log_gamma(1.0 - y);
  });
}

inline double log_gamma(double x) {
  int sign = 0;  // std::lgamma keeps this in a global
  return lgamma_r(x, &sign);
}

// The sum over k >= 0 of (x + k)^-s, for x > 0, by the Euler-Maclaurin formula.
template <class X>
X hurwitz_zeta(X s, X x) {
  using std::exp;
  using std::log;
  // The Bernoulli numbers B(2j) over (2j)!.
  constexpr double weights[] = {1.0 / 12,       -1.0 / 720,     1.0 / 30240,
                                -1.0 / 1209600, 1.0 / 47900160, -691.0 / 1307674368000};
  X sum(0.0);
  for (int step = 0; step < 16; ++step, x += 1.0) sum += exp(-s * log(x));
  sum += exp((1.0 - s) * log(x)) * (1.0 / (s - 1.0) + 0.5 / x);
  X term = s * exp((-1.0 - s) * log(x));
  for (const double weight : weights) {
    sum += weight * term;
    term *= (s + 1.0) * (s + 2.0) / (x * x);
    s += 2.0;
  }
  return sum;
}

// Derivative number n >= 1 of digamma.
template <class X>
X polygamma(X n, X x) {
  using std::exp;
  using std::floor;
  const X sign = 2.0 * n - 4.0 * floor(0.5 * n) - 1.0;
  const auto zeta = [&](X y) { return hurwitz_zeta(n + 1.0, y); };
  // The terms of a negative x, up to its fraction, are the difference of two sums.
  const auto from_below = [&](X y) {
    return zeta(y - floor(y)) + sign * (zeta(1.0 - (y - floor(y))) - zeta(1.0 - y));
  };
  return sign * exp(log_gamma(n + 1.0)) * by_sign(x, zeta, from_below);
}

}  // namespace reel::detail::host::simd
