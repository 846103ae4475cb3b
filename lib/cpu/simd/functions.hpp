// Vector functions where xsimd's own fall short.
#pragma once

#include <numbers>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

// xsimd's exp overflows a little early, so the top of the range is taken in two steps.
template <class T>
Vector<T> exponential(Vector<T> x) {
  const auto near_top = x > Vector<T>(sizeof(T) == 4 ? 87 : 708);
  const Vector<T> reduced = xsimd::exp(xsimd::select(near_top, x - T{1}, x));
  const Vector<T> result = xsimd::select(near_top, reduced * std::numbers::e_v<T>, reduced);
  return xsimd::select(xsimd::isnan(x), x, result);
}

// Through exp(-|x|), which cannot overflow.
template <class T>
Vector<T> logistic(Vector<T> x) {
  const Vector<T> one(1);
  const Vector<T> small = exponential<T>(-xsimd::abs(x));
  return quotient(xsimd::select(x < Vector<T>(0), small, one), one + small);
}

}  // namespace reel::detail::host::simd
