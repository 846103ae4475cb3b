#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Elementwise arithmetic. Operands broadcast as in NumPy and must have one type: two tensors are
// never promoted. Integers wrap on overflow.

/// a + b.
Tensor add(const Operand& a, const Operand& b);
/// a - b.
Tensor subtract(const Operand& a, const Operand& b);
/// a * b.
Tensor multiply(const Operand& a, const Operand& b);
/// True division. Integers of 8 and 16 bits give float32, and wider ones float64.
Tensor divide(const Operand& a, const Operand& b);
/// The larger of each pair, or NaN if either is. At a tie the gradient goes to `a`.
Tensor maximum(const Operand& a, const Operand& b);
/// The smaller of each pair, or NaN if either is. At a tie the gradient goes to `a`.
Tensor minimum(const Operand& a, const Operand& b);

/// -x.
Tensor negative(const Operand& x);
/// |x|, with gradient 0 at 0.
Tensor abs(const Operand& x);
/// -1, 0 or 1, and NaN for NaN.
Tensor sign(const Operand& x);
/// x * x.
Tensor square(const Operand& x);
/// The square root. A zero gradient passes back as zero, even where the result is NaN.
Tensor sqrt(const Operand& x);
/// 1 / sqrt(x).
Tensor rsqrt(const Operand& x);
/// e to the power x.
Tensor exp(const Operand& x);
/// The natural logarithm.
Tensor log(const Operand& x);
/// The hyperbolic tangent.
Tensor tanh(const Operand& x);

/// Converts to `dtype`. Floats become integers by dropping the fraction; values past the type's
/// range become its nearest end, and NaN becomes 0. Integers wrap.
Tensor cast(const Tensor& x, DType dtype);

/// `add(a, b)`.
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
/// `subtract(a, b)`.
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
/// `multiply(a, b)`.
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
/// `divide(a, b)`.
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }
/// `negative(x)`.
inline Tensor operator-(const Operand& x) { return negative(x); }

/// `a = a + b`: other handles on the old `a` keep its value.
inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = a + b; }
/// `a = a - b`.
inline Tensor& operator-=(Tensor& a, const Operand& b) { return a = a - b; }
/// `a = a * b`.
inline Tensor& operator*=(Tensor& a, const Operand& b) { return a = a * b; }
/// `a = a / b`.
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = a / b; }

}  // namespace reel
#pragma GCC visibility pop
