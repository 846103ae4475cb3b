#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Elementwise comparisons, which broadcast and give bool tensors. NaN equals nothing.

/// a == b.
Tensor equal(const Operand& a, const Operand& b);
/// a != b.
Tensor not_equal(const Operand& a, const Operand& b);
/// a < b.
Tensor less(const Operand& a, const Operand& b);
/// a <= b.
Tensor less_equal(const Operand& a, const Operand& b);
/// a > b.
Tensor greater(const Operand& a, const Operand& b);
/// a >= b.
Tensor greater_equal(const Operand& a, const Operand& b);

/// `a` where `condition` holds, else `b`; all three broadcast. It selects and never multiplies, so
/// a NaN that is not chosen stays out of the result.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// `equal(a, b)`.
inline Tensor operator==(const Operand& a, const Operand& b) { return equal(a, b); }
/// `not_equal(a, b)`.
inline Tensor operator!=(const Operand& a, const Operand& b) { return not_equal(a, b); }
/// `less(a, b)`.
inline Tensor operator<(const Operand& a, const Operand& b) { return less(a, b); }
/// `less_equal(a, b)`.
inline Tensor operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
/// `greater(a, b)`.
inline Tensor operator>(const Operand& a, const Operand& b) { return greater(a, b); }
/// `greater_equal(a, b)`.
inline Tensor operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }

}  // namespace reel
#pragma GCC visibility pop
