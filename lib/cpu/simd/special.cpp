// Trigonometric, hyperbolic and special functions, and powers.
#include <bit>
#include <cmath>
#include <numbers>

#include "cpu/simd/gamma.hpp"
#include "cpu/simd/guarded.hpp"
#include "cpu/simd/vector_loop.hpp"

namespace reel::detail::host::simd {
namespace {

Floats bounded(Floats x, float low, float high) {
  return xsimd::clip(x, Floats(low), Floats(high));
}

// 2^(y log2 x) for x > 0, in doubles, with series just long enough for a float's digits.
float positive_power(float x, float y) {
  const auto bits = std::bit_cast<std::int32_t>(x);
  const std::int32_t exponent =
      (bits - std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const double near_one = std::bit_cast<float>(bits - exponent * (1 << 23));
  const double t = (near_one - 1) / (near_one + 1);
  const double w = t * t;
  const double series = (1 + w * (1.0 / 3)) +
                        w * w * ((1.0 / 5 + w * (1.0 / 7)) + w * w * (1.0 / 9 + w * (1.0 / 11)));
  const double product = y * (exponent + 2 * std::numbers::log2e * t * series);
  const double capped = product < 200 ? product : 200;
  const double binades = capped > -200 ? capped : -200;

  constexpr double rounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  const double rounded = binades + rounder;
  const double f = (binades - (rounded - rounder)) * std::numbers::ln2;
  const double g = f * f;
  const double low = (1 + f) + g * (1.0 / 2 + f * (1.0 / 6));
  const double high =
      (1.0 / 24 + f * (1.0 / 120)) + g * (1.0 / 720 + f * (1.0 / 5040) + g * (1.0 / 40320));
  const auto scale = std::bit_cast<double>((std::bit_cast<std::uint64_t>(rounded) + 1023) << 52);
  return static_cast<float>((low + g * g * high) * scale);
}

// For finite arguments.
[[gnu::flatten]] Floats any_power(Floats x, Floats y) {
  const auto is_zero = x == Floats(0);
  float lanes[width<float>];
  float exponents[width<float>];
  xsimd::abs(x).store_unaligned(lanes);
  y.store_unaligned(exponents);
#pragma omp simd simdlen(width<float>)
  for (int64_t i = 0; i < width<float>; ++i) {
    lanes[i] = positive_power(lanes[i], exponents[i]);
  }
  const Floats size = Floats::load_unaligned(lanes);
  const Floats at_zero =
      select(y > Floats(0), Floats(0), select(y < Floats(0), Floats(infinity<float>), Floats(1)));
  const auto is_whole = xsimd::floor(y) == y;
  const auto is_odd = is_whole & (xsimd::floor(y * 0.5F) < y * 0.5F);
  const Floats result =
      select(is_zero, at_zero, size) | select(is_odd, x & Floats(-0.F), Floats(0));
  return select((x >= Floats(0)) | is_whole, result, Floats(NAN));
}

// Squares and cubes are common, and need no logarithm.
Floats power(Floats x, Floats y) {
  const auto is_square = y == Floats(2);
  const auto is_low = is_square | (y == Floats(3));
  if (xsimd::none(is_low)) {
    return any_power(x, y);
  }
  if (xsimd::all(is_square)) {
    return x * x;
  }
  const Floats low = select(is_square, x * x, in_doubles([](Doubles a) { return a * a * a; }, x));
  return xsimd::all(is_low) ? low : select(is_low, low, any_power(x, y));
}

// A function of an angle. Large ones lose their whole turns in doubles, against 2 pi in three parts
// whose first two give exact products.
template <class Function>
Floats periodic(Floats x, const Function& function) {
  const auto within_a_turn = [&](Doubles angle) {
    const Doubles turns = xsimd::nearbyint(angle * (0.5 * std::numbers::inv_pi));
    return function(angle - turns * 0x1.921fb5p+2 - turns * 0x1.110b46p-24 -
                    turns * 0x1.1a62633145c07p-52);
  };
  const auto large = xsimd::abs(x) >= Floats(100);
  return in_doubles_where(large, within_a_turn, x, function(select(large, Floats(0), x)));
}

// In the far tail, by Laplace's continued fraction.
Floats complementary_error(Floats x) {
  const auto tail = [](Doubles y) {
    Doubles fraction = y;
    for (int k = 12; k > 0; --k) {
      fraction = y + 0.5 * k / fraction;
    }
    return xsimd::exp(-y * y) * std::numbers::inv_sqrtpi / fraction;
  };
  return in_doubles_where(x >= Floats(4), tail, bounded(x, 4, 12), xsimd::erfc(bounded(x, -8, 4)));
}

// arcsinh and arccosh, which for a large x are log(2 x).
template <class Function>
Floats inverse_hyperbolic(Floats x, const Function& function) {
  const auto large = xsimd::abs(x) > Floats(4096);
  const Floats result = function(select(large, Floats(2), x));
  if (!xsimd::any(large)) {
    return result;
  }
  return select(large, xsimd::copysign(xsimd::log(xsimd::abs(x)) + std::numbers::ln2_v<float>, x),
                result);
}

// With the sign of the divisor.
double floor_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

constexpr auto is_number = [](Floats x) { return !xsimd::isnan(x); };
constexpr auto is_finite = [](Floats x) { return xsimd::abs(x) < Floats(infinity<float>); };

constexpr auto off_the_poles = [](Floats x) {
  return (xsimd::abs(x) < Floats(1e18F)) & ((x > Floats(0)) | (xsimd::floor(x) < x));
};

constexpr auto moderate = [](Floats x) {
  return (xsimd::abs(x) > Floats(1e-18F)) & (xsimd::abs(x) < Floats(1e18F));
};

// The standard normal distribution's density at 0, and its mass below x.
constexpr double normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

Floats normal_below(Floats x) {
  return complementary_error(x * Floats(-1 / std::numbers::sqrt2)) * 0.5F;
}

double normal_below(double x) { return std::erfc(x / -std::numbers::sqrt2) / 2; }

#define REEL_GUARDED(trusted, function, argument)                  \
  guarded(                                                         \
      trusted, [](Floats x) { return xsimd::function(argument); }, \
      [](double x) { return std::function(x); })

#define REEL_EXTENDED(trusted, function, extension)                                              \
  guarded(                                                                                       \
      trusted, [](Floats x) { return extension(x, [](auto y) { return xsimd::function(y); }); }, \
      [](double x) { return std::function(x); })

constexpr FloatLoops special_table[] = {
    unary(Opcode::sin, REEL_EXTENDED(size_below<1 << 29>, sin, periodic)),
    unary(Opcode::cos, REEL_EXTENDED(size_below<1 << 29>, cos, periodic)),
    unary(Opcode::tan, REEL_EXTENDED(size_below<1 << 29>, tan, periodic)),
    unary(Opcode::arcsin, REEL_GUARDED(size_below<1>, asin, x)),
    unary(Opcode::arccos, REEL_GUARDED(size_below<1>, acos, x)),
    unary(Opcode::arctan, REEL_GUARDED(is_number, atan, bounded(x, -1e10F, 1e10F))),
    unary(Opcode::sinh, REEL_GUARDED(size_below<80>, sinh, x)),
    unary(Opcode::cosh, REEL_GUARDED(size_below<80>, cosh, x)),
    unary(Opcode::arcsinh, REEL_EXTENDED(is_finite, asinh, inverse_hyperbolic)),
    unary(Opcode::arccosh, REEL_EXTENDED(above<1>, acosh, inverse_hyperbolic)),
    unary(Opcode::arctanh, REEL_GUARDED(size_below<1>, atanh, x)),
    unary(Opcode::expm1,
          REEL_GUARDED([](Floats y) { return y < Floats(80); }, expm1, bounded(x, -80, 80))),
    unary(Opcode::log1p, REEL_GUARDED(above<-1>, log1p, x)),
    unary(Opcode::erf, REEL_GUARDED(is_number, erf, bounded(x, -8, 8))),
    unary(Opcode::erfc, guarded(
                            is_number, [](Floats x) { return complementary_error(x); },
                            [](double x) { return std::erfc(x); })),
    unary(Opcode::gelu, guarded(
                            is_number, [](Floats x) { return normal_below(x) * x; },
                            [](double x) { return normal_below(x) * x; })),
    binary(Opcode::gelu_grad,
           guarded([](Floats x, Floats /*dy*/) { return is_number(x); },
                   [](Floats x, Floats dy) {
                     const Floats near = bounded(x, -100, 100);
                     return dy * (normal_below(x) +
                                  near * Floats(normal_peak) * xsimd::exp(near * near * -0.5F));
                   },
                   [](double x, double dy) {
                     const double near = x < -100 ? -100 : x > 100 ? 100 : x;
                     return dy *
                            (normal_below(x) + near * normal_peak * std::exp(near * near / -2));
                   })),
    unary(Opcode::lgamma,
          guarded(
              off_the_poles,
              [](Floats x) { return in_doubles([](Doubles y) { return log_gamma(y); }, x); },
              [](double x) { return log_gamma(x); })),
    unary(Opcode::digamma,
          guarded(
              off_the_poles, [](Floats x) { return in_doubles(digamma<Doubles>, x); },
              [](double x) { return digamma(x); })),
    binary(Opcode::polygamma,
           guarded(
               [](Floats n, Floats x) { return size_below<8>(n) & moderate(x) & off_the_poles(x); },
               [](Floats n, Floats x) { return in_doubles(polygamma<Doubles>, n, x); },
               [](double n, double x) { return polygamma(n, x); })),
    binary(Opcode::arctan2, guarded([](Floats y, Floats x) { return moderate(y) & moderate(x); },
                                    [](Floats y, Floats x) {
                                      const Floats half_turn(std::numbers::pi_v<float>);
                                      const Floats angle = xsimd::atan(quotient(y, x));
                                      return select(
                                          x > Floats(0), angle,
                                          angle + select(y > Floats(0), half_turn, -half_turn));
                                    },
                                    [](double y, double x) { return std::atan2(y, x); })),
    binary(Opcode::pow, guarded([](Floats x, Floats y) { return is_finite(x) & is_finite(y); },
                                [](Floats x, Floats y) { return power(x, y); },
                                [](double x, double y) { return std::pow(x, y); })),
    // In doubles, the product of a quotient below 2^24 and the divisor is exact.
    binary(Opcode::mod,
           guarded([](Floats a, Floats b) { return moderate(b) & size_below<1 << 24>(a / b); },
                   [](Floats a, Floats b) {
                     return in_doubles(
                         [](Doubles p, Doubles q) { return p - xsimd::floor(p / q) * q; }, a, b);
                   },
                   [](double a, double b) { return floor_mod(a, b); })),
};

#undef REEL_GUARDED
#undef REEL_EXTENDED

}  // namespace

std::span<const FloatLoops> special_loops() { return special_table; }

}  // namespace reel::detail::host::simd
