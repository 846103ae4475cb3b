// The ends of the floating-point types, and arithmetic that stays right at them.
#pragma once

#include <cmath>

#include "ops/all.hpp"

namespace reel::detail {

// The distance from 1 to the next number.
constexpr double epsilon_of(DType dtype) {
  return dtype == float64   ? 0x1p-52
         : dtype == float32 ? 0x1p-23
         : dtype == float16 ? 0x1p-10
                            : 0x1p-7;
}

// The least positive number that kernels do not flush to zero. float16's subnormals are normal
// numbers of the type that it is computed in.
constexpr double least_positive(DType dtype) {
  return dtype == float64 ? 0x1p-1022 : dtype == float16 ? 0x1p-24 : 0x1p-126;
}

// The largest number of `dtype` below `x`, which is one itself.
inline double number_below(double x, DType dtype) {
  const double binade = std::exp2(std::logb(std::nextafter(x, -INFINITY)));
  return x - std::max(binade * epsilon_of(dtype), least_positive(dtype));
}

// In float32, if it is a 16-bit float.
inline Tensor as_computed(const Tensor& x) { return cast(x, computed_as(x.dtype())); }

// weight * x, where a weight of 0 outweighs an infinity, in the gradient too.
inline Tensor times_unless_zero(const Tensor& weight, const Tensor& x) {
  return weight * where((weight == 0) & isinf(x), 0, x);
}

// `function(x)`, which is -inf at `pole`, with a gradient of 0 there and not a NaN.
inline Tensor log_by(Tensor (*function)(Operand), const Tensor& x, int pole) {
  const Tensor at_pole = x == pole;
  return where(at_pole, -INFINITY, function(where(at_pole, 1, x)));
}

}  // namespace reel::detail
