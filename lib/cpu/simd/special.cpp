// Elementwise functions that xsimd computes well on part of their domain. Lanes outside that part
// go to the C library, and so does float64, for its last digits.
#include <cmath>
#include <functional>
#include <numbers>

#include "cpu/simd/functions.hpp"
#include "cpu/simd/vector_loop.hpp"

namespace reel::detail::host::simd {
namespace {

using Floats = Vector<float>;
using Doubles = Vector<double>;
using xsimd::select;

// Replaces the lanes of `result` that are not `trusted` by `exact` of the arguments.
template <class T, class Exact, class... V>
[[gnu::noinline]] Vector<T> mend_lanes(Vector<T> result, Vector<T> trusted, Exact* exact,
                                       V... arguments) {
  T lanes[width<T>];
  T flags[width<T>];
  T inputs[sizeof...(V)][width<T>];
  result.store_unaligned(lanes);
  trusted.store_unaligned(flags);
  [&]<std::size_t... k>(std::index_sequence<k...>) {
    (arguments.store_unaligned(inputs[k]), ...);
    for (int64_t i = 0; i < width<T>; ++i) {
      if (flags[i] == 0) lanes[i] = static_cast<T>(exact(inputs[k][i]...));
    }
  }(std::index_sequence_for<V...>());
  return Vector<T>::load_unaligned(lanes);
}

// `Fast` where `Trusted`, and `Exact` elsewhere.
template <class Trusted, class Fast, class Exact>
struct Guarded {
  template <class... V>
  [[gnu::noinline]] Floats operator()(Floats first, V... rest) const {
    const auto trusted = Trusted{}(first, rest...);
    // Some of xsimd's functions loop for ever on what they cannot handle.
    const Floats harmless(0.5F);
    const Floats result =
        Fast{}(select(trusted, first, harmless), select(trusted, rest, harmless)...);
    if (xsimd::all(trusted)) return result;
    return mend_lanes<float>(result, select(trusted, Floats(1), Floats(0)), +Exact{}, first,
                             rest...);
  }

  template <class... V>
  Doubles operator()(Doubles first, V... rest) const {
    return mend_lanes<double>(Doubles(0), Doubles(0), +Exact{}, first, rest...);
  }
};

template <class Trusted, class Fast, class Exact>
constexpr Guarded<Trusted, Fast, Exact> guarded(Trusted, Fast, Exact) {
  return {};
}

template <int limit>
constexpr auto size_below = [](Floats x) { return xsimd::abs(x) < Floats(limit); };

template <int low, int high>
constexpr auto between = [](Floats x) { return (x > Floats(low)) & (x < Floats(high)); };

// `function` on the lanes as doubles, rounded once.
template <class Function, class... V>
Floats in_doubles(const Function& function, V... arguments) {
  const auto half = [](Floats values, int64_t start) {
    float narrow[width<float>];
    double wide[width<double>];
    values.store_unaligned(narrow);
    for (int64_t i = 0; i < width<double>; ++i) wide[i] = narrow[start + i];
    return Doubles::load_unaligned(wide);
  };
  double wide[width<float>];
  for (const int64_t start : {int64_t{0}, width<double>}) {
    function(half(arguments, start)...).store_unaligned(wide + start);
  }
  float narrow[width<float>];
  for (int64_t i = 0; i < width<float>; ++i) narrow[i] = static_cast<float>(wide[i]);
  return Floats::load_unaligned(narrow);
}

Floats power(Floats x, Floats y) {
  const Floats size = in_doubles([](Doubles a, Doubles b) { return xsimd::exp(b * xsimd::log(a)); },
                                 xsimd::abs(x), y);
  const Floats half = y * 0.5F;
  return select((x < Floats(0)) & (xsimd::floor(half) < half), -size, size);
}

// For x > 0: the recurrence moves x up to where the asymptotic series is exact.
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

// Likewise, by Stirling's series. xsimd 8's lgamma is far off for some inputs.
Doubles positive_log_gamma(Doubles x) {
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

bool is_pole(double x) { return x <= 0 && x == std::floor(x); }

double digamma(double x) {
  if (is_pole(x)) return NAN;
  if (x > 0) return positive_digamma(x);
  return positive_digamma(1 - x) -
         std::numbers::pi / std::tan(std::numbers::pi * (x - std::round(x)));
}

// The sum over k >= 0 of (x + k)^-s, for x > 0, by the Euler-Maclaurin formula.
double hurwitz_zeta(double s, double x) {
  // The Bernoulli numbers B(2j) over (2j)!.
  constexpr double weights[] = {1.0 / 12,       -1.0 / 720,     1.0 / 30240,
                                -1.0 / 1209600, 1.0 / 47900160, -691.0 / 1307674368000};
  double sum = 0;
  for (int step = 0; step < 16; ++step, x += 1) sum += std::pow(x, -s);
  sum += std::pow(x, 1 - s) / (s - 1) + std::pow(x, -s) / 2;
  double term = s * std::pow(x, -s - 1);
  for (const double weight : weights) {
    sum += weight * term;
    term *= (s + 1) * (s + 2) / (x * x);
    s += 2;
  }
  return sum;
}

// Derivative number n >= 1 of digamma.
double polygamma(double n, double x) {
  if (is_pole(x)) return NAN;
  const double sign = std::fmod(n, 2) == 0 ? -1 : 1;
  const double fraction = x - std::floor(x);
  // The terms of a negative x, up to its fraction, are the difference of two sums.
  const double sum =
      x > 0 ? hurwitz_zeta(n + 1, x)
            : hurwitz_zeta(n + 1, fraction) +
                  sign * (hurwitz_zeta(n + 1, 1 - fraction) - hurwitz_zeta(n + 1, 1 - x));
  return sign * std::tgamma(n + 1) * sum;
}

// With the sign of the divisor.
double floor_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double log_gamma(double x) {
  int sign = 0;  // std::lgamma keeps this in a global
  return lgamma_r(x, &sign);
}

constexpr auto moderate = [](Floats x) {
  return (xsimd::abs(x) > Floats(1e-18F)) & (xsimd::abs(x) < Floats(1e18F));
};

#define REEL_GUARDED(trusted, function)                     \
  guarded(                                                  \
      trusted, [](Floats x) { return xsimd::function(x); }, \
      [](double x) { return std::function(x); })

constexpr FloatLoops special_table[] = {
    unary("Sin", REEL_GUARDED(size_below<100>, sin)),
    unary("Cos", REEL_GUARDED(size_below<100>, cos)),
    unary("Tan", REEL_GUARDED(size_below<100>, tan)),
    unary("Asin", REEL_GUARDED(size_below<1>, asin)),
    unary("Acos", REEL_GUARDED(size_below<1>, acos)),
    unary("Atan", REEL_GUARDED(size_below<INT32_MAX / 128>, atan)),
    unary("Sinh", REEL_GUARDED(size_below<80>, sinh)),
    unary("Cosh", REEL_GUARDED(size_below<80>, cosh)),
    unary("Asinh", REEL_GUARDED(size_below<1000>, asinh)),
    unary("Acosh", REEL_GUARDED((between<1, 1000>), acosh)),
    unary("Atanh", REEL_GUARDED(size_below<1>, atanh)),
    unary("Expm1", REEL_GUARDED(size_below<80>, expm1)),
    unary("Log1p", REEL_GUARDED((between<-1, INT32_MAX / 128>), log1p)),
    unary("Erf", REEL_GUARDED(size_below<1000>, erf)),
    unary("Erfc", REEL_GUARDED((between<-9, 4>), erfc)),
    unary("Lgamma",
          guarded(
              between<0, 1'000'000>, [](Floats x) { return in_doubles(positive_log_gamma, x); },
              [](double x) { return log_gamma(x); })),
    unary("Digamma", guarded(
                         between<0, INT32_MAX / 128>,
                         [](Floats x) { return in_doubles(positive_digamma<Doubles>, x); },
                         [](double x) { return digamma(x); })),
    binary("Polygamma",
           []<class T>(Vector<T> n, Vector<T> x) {
             return mend_lanes<T>(Vector<T>(0), Vector<T>(0), polygamma, n, x);
           }),
    binary("Atan2", guarded([](Floats y, Floats x) { return moderate(y) & moderate(x); },
                            [](Floats y, Floats x) {
                              const Floats half_turn(std::numbers::pi_v<float>);
                              const Floats angle = xsimd::atan(quotient(y, x));
                              return select(x > Floats(0), angle,
                                            angle + select(y > Floats(0), half_turn, -half_turn));
                            },
                            [](double y, double x) { return std::atan2(y, x); })),
    binary("Pow", guarded(
                      [](Floats x, Floats y) {
                        return moderate(x) & size_below<16>(y) &
                               ((x > Floats(0)) | (xsimd::floor(y) == y));
                      },
                      [](Floats x, Floats y) { return power(x, y); },
                      [](double x, double y) { return std::pow(x, y); })),
    // In doubles, the product of a quotient below 2^24 and the divisor is exact.
    binary("FloorMod",
           guarded([](Floats a, Floats b) { return moderate(b) & size_below<1 << 24>(a / b); },
                   [](Floats a, Floats b) {
                     return in_doubles(
                         [](Doubles p, Doubles q) { return p - xsimd::floor(p / q) * q; }, a, b);
                   },
                   [](double a, double b) { return floor_mod(a, b); })),
};

#undef REEL_GUARDED

}  // namespace

std::span<const FloatLoops> special_loops() { return special_table; }

}  // namespace reel::detail::host::simd
