#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Trigonometric, hyperbolic and special functions, elementwise on floating-point tensors. Angles
// are in radians. Outside a function's domain the result is NaN.

/// The sine, accurate for arguments of any size.
Tensor sin(Operand x);
/// The cosine.
Tensor cos(Operand x);
/// The tangent.
Tensor tan(Operand x);
/// The inverse sine, in [-pi/2, pi/2].
Tensor arcsin(Operand x);
/// The inverse cosine, in [0, pi].
Tensor arccos(Operand x);
/// The inverse tangent, in [-pi/2, pi/2].
Tensor arctan(Operand x);
/// The angle of the point (x, y), in [-pi, pi]. The operands broadcast.
Tensor arctan2(Operand y, Operand x);

/// The hyperbolic sine.
Tensor sinh(Operand x);
/// The hyperbolic cosine.
Tensor cosh(Operand x);
/// The inverse hyperbolic sine.
Tensor arcsinh(Operand x);
/// The inverse hyperbolic cosine, of x >= 1.
Tensor arccosh(Operand x);
/// The inverse hyperbolic tangent, of |x| <= 1.
Tensor arctanh(Operand x);

/// The error function.
Tensor erf(Operand x);
/// 1 - erf(x), accurate where that is tiny.
Tensor erfc(Operand x);
/// log |gamma(x)|.
Tensor lgamma(Operand x);
/// The derivative of `lgamma`; NaN at 0, -1, -2, ...
Tensor digamma(Operand x);

}  // namespace reel
#pragma GCC visibility pop
