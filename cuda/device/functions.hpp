// The one definition of each elementwise op, for eager kernels and fused ones. Both are compiled
// without contraction, so they give the same bits.
#pragma once

#include "device/elements.hpp"
#include "device/real_ops.hpp"

namespace reel::detail::gpu {

#define REEL_UNARY(name)                                            \
  REEL_DEVICE float name(float x) { return REEL_MATH(name##f)(x); } \
  REEL_DEVICE double name(double x) { return REEL_MATH(name)(x); }
#define REEL_BINARY(name)                                                       \
  REEL_DEVICE float name(float x, float y) { return REEL_MATH(name##f)(x, y); } \
  REEL_DEVICE double name(double x, double y) { return REEL_MATH(name)(x, y); }

REEL_UNARY(sqrt)
REEL_UNARY(exp)
REEL_UNARY(log)
REEL_UNARY(tanh)
REEL_UNARY(fabs)
REEL_UNARY(floor)
REEL_UNARY(ceil)
REEL_UNARY(rint)
REEL_UNARY(expm1)
REEL_UNARY(log1p)
REEL_UNARY(sin)
REEL_UNARY(cos)
REEL_UNARY(tan)
REEL_UNARY(asin)
REEL_UNARY(acos)
REEL_UNARY(atan)
REEL_UNARY(sinh)
REEL_UNARY(cosh)
REEL_UNARY(asinh)
REEL_UNARY(acosh)
REEL_UNARY(atanh)
REEL_UNARY(erf)
REEL_UNARY(erfc)
REEL_UNARY(lgamma)
REEL_BINARY(pow)
REEL_BINARY(atan2)
REEL_BINARY(fmod)

#undef REEL_UNARY
#undef REEL_BINARY

REEL_DEVICE float fma(float x, float y, float z) { return REEL_MATH(fmaf)(x, y, z); }
REEL_DEVICE double fma(double x, double y, double z) { return REEL_MATH(fma)(x, y, z); }

template <class T>
REEL_DEVICE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <class T>
REEL_DEVICE bool is_finite(T x) {
  return !is_nan(x * 0);
}

// Both pass on a NaN.
template <class T>
REEL_DEVICE T larger(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}

template <class T>
REEL_DEVICE T smaller(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

template <class T>
REEL_DEVICE T logistic(T x) {
  return 1 / (1 + exp(-x));
}

// The floor of the exact quotient, so one less if the division rounded up to a whole number.
template <class T>
REEL_DEVICE T floor_quotient(T a, T b) {
  const T whole = floor(a / b);
  const T rest = whole == 0 ? a : fma(-whole, b, a);
  return (b < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
}

template <class T>
REEL_DEVICE T floor_mod(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// GELU's tanh form is x sigmoid(u), for u = linear x + cubic x^3.
inline constexpr double gelu_linear = 1.5957691216057308;
inline constexpr double gelu_cubic = gelu_linear * 0.044715;

template <class T>
REEL_DEVICE T gelu_gate(T x) {
  return logistic(x * fma(x * x, static_cast<T>(gelu_cubic), static_cast<T>(gelu_linear)));
}

template <class T>
REEL_DEVICE T gelu_slope(T x) {
  const T near = smaller(larger(x, T{-100}), T{100});
  const T gate = gelu_gate(near);
  const T slope_of_u =
      fma(near * near, static_cast<T>(3 * gelu_cubic), static_cast<T>(gelu_linear));
  return fma(gate * (1 - gate), near * slope_of_u, gate);
}

// The standard normal distribution's mass below x, and x times its density there.
template <class T>
REEL_DEVICE T normal_below(T x) {
  return erfc(x * static_cast<T>(-0.7071067811865476)) / 2;
}

template <class T>
REEL_DEVICE T times_density(T x) {
  const T near = smaller(larger(x, T{-100}), T{100});
  return near * static_cast<T>(0.3989422804014327) * exp(near * near / -2);
}

namespace op {

#define REEL_DEFINE(name, count, result)                                               \
  struct name##_fn {                                                                   \
    static constexpr int inputs = count;                                               \
    template <class T>                                                                 \
    static REEL_DEVICE T of(T a, [[maybe_unused]] T b = 0, [[maybe_unused]] T c = 0) { \
      return static_cast<T>(result);                                                   \
    }                                                                                  \
  };

REEL_REAL_OPS(REEL_DEFINE)
REEL_DEFINE(cast, 1, a)

#undef REEL_DEFINE

}  // namespace op
}  // namespace reel::detail::gpu
