#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Elementwise comparisons, which broadcast and give bool tensors. NaN equals nothing.

/// a == b.
Tensor equal(Operand a, Operand b);
/// a != b.
Tensor not_equal(Operand a, Operand b);
/// a < b.
Tensor less(Operand a, Operand b);
/// a <= b.
Tensor less_equal(Operand a, Operand b);
/// a > b.
Tensor greater(Operand a, Operand b);
/// a >= b.
Tensor greater_equal(Operand a, Operand b);

/// Whether each floating-point element is NaN.
Tensor isnan(const Tensor& x);
/// Whether each is inf or -inf.
Tensor isinf(const Tensor& x);
/// Whether each is neither NaN nor infinite.
Tensor isfinite(const Tensor& x);

/// `a` where `condition` holds, else `b`; all three broadcast. It selects and never multiplies, so
/// a NaN that is not chosen stays out of the result.
Tensor where(const Tensor& condition, Operand a, Operand b);

/// `equal(a, b)`.
inline Tensor operator==(Operand a, Operand b) { return equal(std::move(a), std::move(b)); }
/// `not_equal(a, b)`.
inline Tensor operator!=(Operand a, Operand b) { return not_equal(std::move(a), std::move(b)); }
/// `less(a, b)`.
inline Tensor operator<(Operand a, Operand b) { return less(std::move(a), std::move(b)); }
/// `less_equal(a, b)`.
inline Tensor operator<=(Operand a, Operand b) { return less_equal(std::move(a), std::move(b)); }
/// `greater(a, b)`.
inline Tensor operator>(Operand a, Operand b) { return greater(std::move(a), std::move(b)); }
/// `greater_equal(a, b)`.
inline Tensor operator>=(Operand a, Operand b) { return greater_equal(std::move(a), std::move(b)); }

}  // namespace reel
#pragma GCC visibility pop
