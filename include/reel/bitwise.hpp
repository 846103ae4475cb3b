#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Elementwise ops on the bits of integers. On bool tensors the first four are the logical ops.

/// a & b.
Tensor bitwise_and(Operand a, Operand b);
/// a | b.
Tensor bitwise_or(Operand a, Operand b);
/// a ^ b.
Tensor bitwise_xor(Operand a, Operand b);
/// ~x.
Tensor invert(Operand x);
/// x << count. As in TensorFlow, the count is clamped to [0, bits - 1].
Tensor left_shift(Operand x, Operand count);
/// x >> count, keeping the sign. The count is clamped likewise.
Tensor right_shift(Operand x, Operand count);

/// `bitwise_and(a, b)`, as in `(x > 0) & (x < 1)`.
inline Tensor operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }
/// `bitwise_or(a, b)`.
inline Tensor operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }
/// `bitwise_xor(a, b)`.
inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }
/// `invert(x)`.
inline Tensor operator~(Operand x) { return invert(std::move(x)); }

}  // namespace reel
#pragma GCC visibility pop
