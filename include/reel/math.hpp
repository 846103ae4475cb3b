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
/// The hyperbolic tangent.
Tensor tanh(Operand x);

/// Converts to `dtype`. Floats become integers by dropping the fraction; values past the type's
/// range become its nearest end, and NaN becomes 0. Integers wrap.
Tensor cast(const Tensor& x, DType dtype);

/// `add(a, b)`.
inline Tensor operator+(Operand a, Operand b) { return add(std::move(a), std::move(b)); }
/// `subtract(a, b)`.
inline Tensor operator-(Operand a, Operand b) { return subtract(std::move(a), std::move(b)); }
/// `multiply(a, b)`.
inline Tensor operator*(Operand a, Operand b) { return multiply(std::move(a), std::move(b)); }
/// `divide(a, b)`.
inline Tensor operator/(Operand a, Operand b) { return divide(std::move(a), std::move(b)); }
/// `negative(x)`.
inline Tensor operator-(Operand x) { return negative(std::move(x)); }

/// `a = a + b`: other handles on the old `a` keep its value.
inline Tensor& operator+=(Tensor& a, Operand b) { return a = a + std::move(b); }
/// `a = a - b`.
inline Tensor& operator-=(Tensor& a, Operand b) { return a = a - std::move(b); }
/// `a = a * b`.
inline Tensor& operator*=(Tensor& a, Operand b) { return a = a * std::move(b); }
/// `a = a / b`.
inline Tensor& operator/=(Tensor& a, Operand b) { return a = a / std::move(b); }

}  // namespace reel
#pragma GCC visibility pop
