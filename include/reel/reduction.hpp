#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Reductions drop the reduced axes, or with `keepdims` leave them with extent 1. Their results do
// not depend on the number of threads.

/// The sum over `axes`, added in blocks so that long sums stay accurate. Of nothing, 0.
Tensor sum(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The mean over `axes`. Of nothing, NaN. For integers the fraction is dropped.
Tensor mean(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The product over `axes`. Of nothing, 1. The gradient is right where there are zeros too; it
/// needs axes that are known when it is recorded.
Tensor prod(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// Whether every element over `axes` is true, or not zero. Of nothing, true.
Tensor all(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// Whether some element over `axes` is true, or not zero. Of nothing, false.
Tensor any(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The largest element over `axes`, or NaN if there is one. Of nothing, the type's lowest value or
/// -inf. Ties share the gradient equally.
Tensor max(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The smallest element over `axes`; otherwise as `max`.
Tensor min(const Tensor& x, const Axes& axes = all_axes, bool keepdims = false);

/// The int64 position of the largest element along `axis`: the first among equals, and that of a
/// NaN if there is one. An empty axis is an error.
Tensor argmax(const Tensor& x, int axis = -1);

/// The position of the smallest element along `axis`; otherwise as `argmax`.
Tensor argmin(const Tensor& x, int axis = -1);

/// Sums `x` down to `shape`, from which it could have been broadcast: the reverse of
/// `broadcast_to`.
Tensor sum_to(const Tensor& x, const Sizes& shape);

/// `sum_to` the shape of `like`: the gradient of broadcasting `like`.
Tensor sum_like(Tensor x, const Tensor& like);

}  // namespace reel
#pragma GCC visibility pop
