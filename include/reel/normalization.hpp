#pragma once

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// What `batch_norm` computes.
struct BatchNormResult {
  Tensor output;    ///< The normalized input.
  Tensor mean;      ///< Per channel.
  Tensor variance;  ///< Per channel, divided by the count.
};

/// Normalizes each channel (the last axis) of `x` by its mean and variance over all other axes:
/// (x - mean) / sqrt(variance + epsilon) * scale + offset. `scale` and `offset` are [channels].
BatchNormResult batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                           double epsilon = 1e-3);

/// The same formula with a given mean and variance, as used for inference. All four broadcast
/// against `x`.
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset, const Tensor& mean,
                  const Tensor& variance, double epsilon = 1e-3);

}  // namespace reel
#pragma GCC visibility pop
