// The derivatives of the logarithm of the gamma function, on a double or a vector of them. They are
// constexpr so that a GPU can run them too.
#pragma once

#include <cmath>
#include <numbers>

namespace reel::detail {

// `positive` of x, or where x is negative `negative` of it; NaN at the poles.
struct BySign {
  template <class Positive, class Negative>
  constexpr double operator()(double x, const Positive& positive, const Negative& negative) const {
    if (x > 0) return positive(x);
    return x == std::floor(x) ? NAN : negative(x);
  }
};

// The angle pi x, within a quarter turn of 0.
template <class X>
constexpr X half_turns(X x) {
  using std::nearbyint;
  return X(std::numbers::pi) * (x - nearbyint(x));
}

// The recurrence moves x up to where the asymptotic series is exact.
template <class X>
constexpr X positive_digamma(X x) {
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

// `by_sign` is as BySign, for an X.
template <class X, class Choose>
constexpr X digamma_of(X x, Choose by_sign) {
  using std::tan;
  return by_sign(
      x, [](X y) { return positive_digamma(y); },
      [](X y) { return positive_digamma(1.0 - y) - X(std::numbers::pi) / tan(half_turns(y)); });
}

// The sum over k >= 0 of (x + k)^-s, for x > 0, by the Euler-Maclaurin formula.
template <class X>
constexpr X hurwitz_zeta(X s, X x) {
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

// Derivative number n >= 1 of digamma, given the logarithm of n!.
template <class X, class Choose>
constexpr X polygamma_of(X n, X log_factorial, X x, Choose by_sign) {
  using std::exp;
  using std::floor;
  const X sign = 2.0 * n - 4.0 * floor(0.5 * n) - 1.0;
  const auto zeta = [&](X y) { return hurwitz_zeta(n + 1.0, y); };
  // The terms of a negative x, up to its fraction, are the difference of two sums.
  const auto from_below = [&](X y) {
    return zeta(y - floor(y)) + sign * (zeta(1.0 - (y - floor(y))) - zeta(1.0 - y));
  };
  return sign * exp(log_factorial) * by_sign(x, zeta, from_below);
}

}  // namespace reel::detail
