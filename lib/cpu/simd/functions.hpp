// Vector functions where xsimd's own fall short, in range or in speed.
#pragma once

#include <bit>
#include <numbers>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

// exp(x) as 2^n (1 + rest), for |x| < 200.
class Exponent {
 public:
  explicit Exponent(Vector<float> x)
      : shifted_(multiply_add(x, V(std::numbers::log2e_v<float>), V(shift))) {
    // ln 2 in two parts, of which the first gives an exact product.
    const V r = multiply_add(n(), V(2.12194440e-4F), multiply_add(n(), V(-355.F / 512), x));
    // Fitted to (expm1(r) - r) / r^2; the relative error of expm1 is under 1.4e-8.
    V series(0.00138825178F);
    for (const float term : {0.00836653821F, 0.0416672006F, 0.166665435F, 0.49999997F}) {
      series = multiply_add(series, r, V(term));
    }
    rest = multiply_add(series, r * r, r);
  }

  Vector<float> n() const { return shifted_ - shift; }

  // 2^n, for n from -126 to 127.
  Vector<float> power() const { return from_exponent_bits(bits()); }

  // The same for any n, times `factor`.
  Vector<float> scaled(Vector<float> factor) const {
#if defined(__AVX512F__)
    return _mm512_scalef_ps(factor, n());
#else
    const auto whole = std::bit_cast<Signed>(bits() - std::bit_cast<std::uint32_t>(shift));
    const Signed half = whole >> 1;
    return factor * from_exponent_bits(std::bit_cast<Bits>(half + 127)) *
           from_exponent_bits(std::bit_cast<Bits>(whole - half + 127));
#endif
  }

  Vector<float> rest;

 private:
  using V = Vector<float>;
  using Bits [[gnu::vector_size(sizeof(V))]] = std::uint32_t;
  using Signed [[gnu::vector_size(sizeof(V))]] = std::int32_t;

  // Adding it leaves the nearest integer, plus the bias of an exponent, in the low bits.
  static constexpr float shift = 0x1.8p23F + 127;

  Bits bits() const { return std::bit_cast<Bits>(shifted_); }
  static V from_exponent_bits(Bits low) { return std::bit_cast<V>(low << 23); }

  V shifted_;
};

template <class T>
Vector<T> exponential(Vector<T> x) {
  using V = Vector<T>;
  if constexpr (sizeof(T) == 4) {
    const Exponent exponent(at_most(at_least(x, V(-110)), V(90)));
    return exponent.scaled(exponent.rest + V(1));
  } else {
    // xsimd's overflows a little early, so the top of the range is taken in two steps.
    const auto near_top = x > V(708);
    // It converts to an integer, which is undefined for a NaN or a huge number.
    const V bounded = xsimd::select(x > V(-800), xsimd::min(x, V(800)), V(-800));
    const V reduced = xsimd::exp(xsimd::select(near_top, bounded - V(1), bounded));
    const V result = xsimd::select(near_top, reduced * std::numbers::e, reduced);
    return xsimd::select(xsimd::isnan(x), x, result);
  }
}

// Where the power overflows, the true result is subnormal.
template <class T>
Vector<T> logistic(Vector<T> x) {
  return quotient(Vector<T>(1), Vector<T>(1) + exponential<T>(-x));
}

// e / (e + 2) for e = expm1(2 |x|), which does not cancel near 0.
template <class T>
Vector<T> hyperbolic_tangent(Vector<T> x) {
  using V = Vector<T>;
  if constexpr (sizeof(T) == 4) {
    const V size = at_most(xsimd::abs(x), V(10));
    const Exponent exponent(size + size);
    const V e = multiply_add(exponent.power(), exponent.rest, exponent.power() - V(1));
    return quotient(e, e + V(2)) | (x & V(-0.F));
  } else {
    // As in `exponential`.
    const V size = xsimd::tanh(xsimd::select(xsimd::abs(x) < V(20), xsimd::abs(x), V(20)));
    return xsimd::select(xsimd::isnan(x), x, size | (x & V(-0.0)));
  }
}

// GELU's tanh form is x sigmoid(u), for u = linear x + cubic x^3.
template <class T>
inline constexpr T gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
template <class T>
inline constexpr T gelu_cubic = gelu_linear<double> * 0.044715;

template <class T>
Vector<T> gelu_divisor(Vector<T> x) {
  using V = Vector<T>;
  return V(1) + exponential<T>(x * multiply_add(x * x, V(-gelu_cubic<T>), V(-gelu_linear<T>)));
}

template <class T>
Vector<T> gelu(Vector<T> x) {
  return quotient(x, gelu_divisor(x));
}

template <class T>
Vector<T> gelu_slope(Vector<T> x) {
  using V = Vector<T>;
  // Beyond this the slope is 0 or 1, and x^3 might overflow.
  const V near = smaller(larger(x, V(-100)), V(100));
  const V gate = quotient(V(1), gelu_divisor(near));
  const V slope_of_u = multiply_add(near * near, V(3 * gelu_cubic<T>), V(gelu_linear<T>));
  return multiply_add(gate * (V(1) - gate), near * slope_of_u, gate);
}

}  // namespace reel::detail::host::simd
