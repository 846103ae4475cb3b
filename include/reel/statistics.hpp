#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Reductions built from sums. They take floating-point tensors, and work in float32 on 16-bit ones.

/// What `moments` computes.
struct Moments {
  Tensor mean;      ///< The mean.
  Tensor variance;  ///< The mean squared distance from it.
};

/// The mean and the variance over `axes`. The variance is taken around the mean, so large, close
/// values keep their digits.
Moments moments(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The variance over `axes`, divided by the count as in NumPy.
Tensor var(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The square root of `var`. Its gradient at zero is zero.
Tensor stddev(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The Euclidean norm over `axes`. Its gradient at zero is zero.
Tensor norm(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// `x`, scaled down where its norm over `axes` is above `limit`.
Tensor clip_by_norm(const Tensor& x, double limit, const Axes& axes = all_axes);

/// x / sqrt(max(sum(x * x), epsilon)) over `axes`, so that zeros stay zero.
Tensor l2_normalize(const Tensor& x, const Axes& axes = -1, double epsilon = 1e-12);

/// log(sum(exp(x))) over `axes`, without overflow. Of nothing, or of only -inf, it is -inf, with a
/// gradient of zero.
Tensor logsumexp(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

}  // namespace reel
#pragma GCC visibility pop
