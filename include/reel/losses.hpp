#pragma once

#include <string_view>

#include <reel/variable_scope.hpp>

#pragma GCC visibility push(default)
/// Losses of a whole batch. Each is the sum of its weighted terms over the number of terms whose
/// weight is not 0. Weights broadcast to the terms, and one of 0 leaves its term out of the loss
/// and the gradient, even a NaN. In a graph, outside any branch or loop, the result joins
/// `keys::losses`.
namespace reel::losses {

/// Of any terms. A term of weight 0 gets a gradient of 0, which the ops that made it may turn into
/// a NaN if it is one. The losses below mask their inputs, so their gradients are free of that.
Tensor weighted(const Tensor& terms, const Tensor& weights = {});

/// Of (predictions - labels)^2, which have one shape.
Tensor mean_squared_error(const Tensor& predictions, const Tensor& labels,
                          const Tensor& weights = {});

/// Of |predictions - labels|.
Tensor absolute_difference(const Tensor& predictions, const Tensor& labels,
                           const Tensor& weights = {});

/// Of half the squared error up to `delta`, and from there a straight line.
Tensor huber(const Tensor& predictions, const Tensor& labels, const Tensor& weights = {},
             double delta = 1);

/// Of `reel::softmax_cross_entropy`, with the share `smoothing` of the labels spread over all
/// classes.
Tensor softmax_cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& weights = {},
                             double smoothing = 0);

/// Of `reel::sparse_softmax_cross_entropy`.
Tensor sparse_softmax_cross_entropy(const Tensor& logits, const Tensor& labels,
                                    const Tensor& weights = {});

/// Of `reel::sigmoid_cross_entropy`.
Tensor sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels,
                             const Tensor& weights = {});

/// The sum of the graph's `keys::losses` and its regularization losses, under `scope`.
Tensor total(std::string_view scope = {});

}  // namespace reel::losses

/// Ready-made regularizers.
namespace reel::regularizers {

/// scale * sum(|w|).
Regularizer l1(double scale);

/// scale * sum(w^2) / 2.
Regularizer l2(double scale);

}  // namespace reel::regularizers
#pragma GCC visibility pop
