#pragma once

#include <cstdint>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// All work in float32 on a 16-bit `x`, and round once. Beside it, the other inputs may be float32.

/// What `batch_norm` computes.
struct BatchNormResult {
  Tensor output;    ///< The normalized input.
  Tensor mean;      ///< Per channel.
  Tensor variance;  ///< Per channel, divided by the count.
};

/// Normalizes each channel (the last axis) of `x` by its mean and variance over all other axes:
/// (x - mean) / sqrt(variance + epsilon) * scale + offset. `scale` and `offset` are [channels].
/// The statistics have their type.
BatchNormResult batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                           double epsilon = 1e-3);

/// The same formula with a given mean and variance, as used for inference. All four broadcast
/// against `x`.
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset, const Tensor& mean,
                  const Tensor& variance, double epsilon = 1e-3);

/// The same formula over the last axes of `x`, whose extents are the shape of `scale` and `offset`.
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                  double epsilon = 1e-3);

/// x / sqrt(the mean of its squares + epsilon) * scale, over the last axis. `scale` is [channels].
Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon = 1e-6);

/// A layer norm's formula within each item of a batch, over its spatial axes and each of `groups`
/// equal runs of channels. `scale` and `offset` are [channels]. A group for each channel is
/// instance norm.
Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& scale, const Tensor& offset,
                  double epsilon = 1e-3);

/// Options of `local_response_norm`. The defaults are TensorFlow's.
struct LocalResponseOptions {
  std::int64_t radius = 5;  ///< How many channels on each side count as near.
  double bias = 1;          ///< Added to the scaled sum.
  double alpha = 1;         ///< The scale of the sum.
  double beta = 0.5;        ///< The exponent.
};

/// x / (bias + alpha * the sum of the squares of near channels) ^ beta.
Tensor local_response_norm(const Tensor& x, const LocalResponseOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
