#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Elementwise arithmetic. Operands broadcast as in NumPy and must have one type: two tensors are
// never promoted. Integers wrap on overflow.

/// a + b.
Tensor add(Operand a, Operand b);
/// a - b.
Tensor subtract(Operand a, Operand b);
/// a * b.
Tensor multiply(Operand a, Operand b);
/// True division. Integers of 8 and 16 bits give float32, and wider ones float64.
Tensor divide(Operand a, Operand b);
/// a / b, but 0 where `b` is, with no NaN in the gradient either.
Tensor divide_no_nan(Operand a, Operand b);
/// The floor of the exact quotient, as in NumPy: 0.1F is just above a tenth, and goes into 1 nine
/// times. For integers, a divisor of 0 is an error.
Tensor floor_divide(Operand a, Operand b);
/// a / b, rounded toward zero as C++ divides integers. For integers, a divisor of 0 is an error.
Tensor trunc_divide(Operand a, Operand b);

/// The remainder of `floor_divide`, which has the sign of `b`: mod(-7, 2) is 1.
Tensor mod(Operand a, Operand b);
/// x to the power y. An integer exponent cannot be negative. The gradient by y is 0 where x <= 0.
Tensor pow(Operand x, Operand y);
/// x log(y), but 0 where `x` is.
Tensor xlogy(Operand x, Operand y);
/// `x`, moved into [low, high]. NaN stays, and the gradient passes at the bounds.
Tensor clip(Operand x, Operand low, Operand high);
/// The larger of each pair, or NaN if either is. At a tie the gradient goes to `a`.
Tensor maximum(Operand a, Operand b);
/// The smaller of each pair, or NaN if either is. At a tie the gradient goes to `a`.
Tensor minimum(Operand a, Operand b);

/// -x.
Tensor negative(Operand x);
/// |x|, with gradient 0 at 0.
Tensor abs(Operand x);
/// -1, 0 or 1, and NaN for NaN.
Tensor sign(Operand x);
/// x * x.
Tensor square(Operand x);
/// The square root. A zero gradient passes back as zero, even where the result is NaN.
Tensor sqrt(Operand x);
/// 1 / sqrt(x).
Tensor rsqrt(Operand x);
/// e to the power x.
Tensor exp(Operand x);
/// The natural logarithm.
Tensor log(Operand x);
/// exp(x) - 1, accurate near 0.
Tensor expm1(Operand x);
/// log(1 + x), accurate near 0.
Tensor log1p(Operand x);
/// The largest whole number that is not above `x`.
Tensor floor(Operand x);
/// The smallest whole number that is not below `x`.
Tensor ceil(Operand x);
/// `x` without its fraction.
Tensor trunc(Operand x);

/// The nearest whole number; halves go to the even one.
Tensor round(Operand x);
/// The hyperbolic tangent.
Tensor tanh(Operand x);

/// Converts to `dtype`. Floats become integers by dropping the fraction; values past the type's
/// range become its nearest end, and NaN becomes 0. Integers wrap.
Tensor cast(const Tensor& x, DType dtype);

/// `add(a, b)`.
[[gnu::always_inline]] inline Tensor operator+(Operand a, Operand b) {
  return add(std::move(a), std::move(b));
}
/// `subtract(a, b)`.
[[gnu::always_inline]] inline Tensor operator-(Operand a, Operand b) {
  return subtract(std::move(a), std::move(b));
}
/// `multiply(a, b)`.
[[gnu::always_inline]] inline Tensor operator*(Operand a, Operand b) {
  return multiply(std::move(a), std::move(b));
}
/// `divide(a, b)`.
[[gnu::always_inline]] inline Tensor operator/(Operand a, Operand b) {
  return divide(std::move(a), std::move(b));
}
/// `negative(x)`.
[[gnu::always_inline]] inline Tensor operator-(Operand x) { return negative(std::move(x)); }

/// `a = a + b`: other handles on the old `a` keep its value.
[[gnu::always_inline]] inline Tensor& operator+=(Tensor& a, Operand b) {
  return a = a + std::move(b);
}
/// `a = a - b`.
[[gnu::always_inline]] inline Tensor& operator-=(Tensor& a, Operand b) {
  return a = a - std::move(b);
}
/// `a = a * b`.
[[gnu::always_inline]] inline Tensor& operator*=(Tensor& a, Operand b) {
  return a = a * std::move(b);
}
/// `a = a / b`.
[[gnu::always_inline]] inline Tensor& operator/=(Tensor& a, Operand b) {
  return a = a / std::move(b);
}

}  // namespace reel
#pragma GCC visibility pop
