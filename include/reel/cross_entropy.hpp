#pragma once

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// The cross entropy between softmax(logits) and integer class labels, one loss per label.
/// `logits` is [..., classes] and `labels` is [...]. A label outside [0, classes) is an error.
///
///     mean(sparse_softmax_cross_entropy(logits, labels));  // the usual classification loss
Tensor sparse_softmax_cross_entropy(const Tensor& logits, const Tensor& labels);

/// The cross entropy between softmax(logits) and `labels`, a distribution of the same shape, over
/// the last axis. A zero label adds nothing, even against a logit of -inf.
Tensor softmax_cross_entropy(const Tensor& logits, const Tensor& labels);

/// The cross entropy between sigmoid(logits) and `labels` in [0, 1], per element, without overflow.
/// An infinite logit that agrees with its label costs 0.
Tensor sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels);

}  // namespace reel
#pragma GCC visibility pop
