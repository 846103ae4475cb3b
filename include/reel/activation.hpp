#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// max(x, 0), keeping NaN. The gradient at 0 is 0.
Tensor relu(Operand x);

/// 1 / (1 + exp(-x)).
Tensor sigmoid(Operand x);

/// exp(x) / sum(exp(x)) over the last axis, without overflow.
Tensor softmax(const Tensor& x);

/// log(softmax(x)) over the last axis, accurate where the softmax underflows.
Tensor log_softmax(const Tensor& x);

}  // namespace reel
#pragma GCC visibility pop
