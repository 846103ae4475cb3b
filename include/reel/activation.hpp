#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// max(x, 0), keeping NaN. The gradient at 0 is 0.
Tensor relu(Operand x);

/// min(max(x, 0), 6). The gradient is 0 at both bounds.
Tensor relu6(const Tensor& x);

/// x where it is positive, else `slope` times x.
Tensor leaky_relu(const Tensor& x, double slope = 0.2);

/// x where it is positive, else exp(x) - 1.
Tensor elu(const Tensor& x);

/// `elu` with the scales that keep a mean of 0 and a variance of 1 (Klambauer and others, 2017).
Tensor selu(const Tensor& x);

/// x times the standard normal distribution function at x.
Tensor gelu(const Tensor& x);

/// The approximation of `gelu` by tanh.
Tensor gelu_tanh(const Tensor& x);

/// x sigmoid(x), also called swish.
Tensor silu(const Tensor& x);

/// log(1 + exp(x)), accurate at both ends.
Tensor softplus(Operand x);

/// x / (1 + |x|).
Tensor softsign(const Tensor& x);

/// log(sigmoid(x)), accurate where the sigmoid underflows.
Tensor log_sigmoid(const Tensor& x);

/// 1 / (1 + exp(-x)).
Tensor sigmoid(Operand x);

/// exp(x) / sum(exp(x)) over the last axis, without overflow.
Tensor softmax(const Tensor& x);

/// log(softmax(x)) over the last axis, accurate where the softmax underflows.
Tensor log_softmax(const Tensor& x);

}  // namespace reel
#pragma GCC visibility pop
