#include <reel/losses.hpp>

#include <reel/collection.hpp>
#include <reel/cross_entropy.hpp>

#include "core/settings.hpp"
#include "ops/all.hpp"
#include "ops/precision.hpp"
#include "state/context.hpp"

namespace reel {

using namespace detail;

namespace {

// What is left out may be padding, such as a NaN or a class of -1.
Tensor unless_left_out(const Tensor& x, const Tensor& weights) {
  return weights.defined() ? where(broadcast_to(cast(weights, boolean), shape_of(x)), x, 0) : x;
}

Tensor error_of(const Tensor& predictions, const Tensor& labels, const Tensor& weights) {
  return unless_left_out(predictions - with_shape(labels, shape_of(predictions), "the labels"),
                         weights);
}

}  // namespace

Tensor losses::weighted(const Tensor& terms, const Tensor& weights) {
  Tensor loss = in_floats("losses::weighted", widened(terms), [&](const Tensor& wide) {
    if (!weights.defined()) return divide_no_nan(sum(wide), cast(size_of(wide), wide.dtype()));
    const Tensor each = broadcast_to(cast(weights, wide.dtype()), shape_of(wide));
    return divide_no_nan(sum(where(each != 0, wide, 0) * each), sum(cast(each != 0, wide.dtype())));
  });
  if (current_context().registry->is_graph() && !is_recording_nested()) {
    add_to_collection(keys::losses, loss);
  }
  return loss;
}

Tensor losses::mean_squared_error(const Tensor& predictions, const Tensor& labels,
                                  const Tensor& weights) {
  return weighted(square(error_of(predictions, labels, weights)), weights);
}

Tensor losses::absolute_difference(const Tensor& predictions, const Tensor& labels,
                                   const Tensor& weights) {
  return weighted(abs(error_of(predictions, labels, weights)), weights);
}

Tensor losses::huber(const Tensor& predictions, const Tensor& labels, const Tensor& weights,
                     double delta) {
  require_above_zero("huber: delta", delta);
  const Tensor error = abs(error_of(predictions, labels, weights));
  const Tensor near = minimum(error, delta);
  return weighted(square(near) / 2 + delta * (error - near), weights);
}

Tensor losses::softmax_cross_entropy(const Tensor& logits, const Tensor& labels,
                                     const Tensor& weights, double smoothing) {
  require_share("softmax_cross_entropy: smoothing", smoothing);
  const Tensor smoothed =
      smoothing == 0
          ? labels
          : labels * (1 - smoothing) + smoothing / cast(shape_of(labels)(-1), labels.dtype());
  return weighted(reel::softmax_cross_entropy(logits, smoothed), weights);
}

Tensor losses::sparse_softmax_cross_entropy(const Tensor& logits, const Tensor& labels,
                                            const Tensor& weights) {
  return weighted(reel::sparse_softmax_cross_entropy(logits, unless_left_out(labels, weights)),
                  weights);
}

Tensor losses::sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels,
                                     const Tensor& weights) {
  return weighted(reel::sigmoid_cross_entropy(logits, unless_left_out(labels, weights)), weights);
}

Tensor losses::total(std::string_view scope) {
  const std::vector<Tensor> terms = get_collection<Tensor>(keys::losses, scope);
  if (terms.empty()) {
    fail("losses::total: the collection of losses is empty; only a graph fills it");
  }
  Tensor all = cast(regularization_loss(scope), terms[0].dtype());
  for (const Tensor& term : terms) all += term;
  return all;
}

Regularizer regularizers::l1(double scale) {
  return [scale](const Tensor& w) {
    return in_floats("l1", w, [&](const Tensor& wide) { return scale * sum(abs(wide)); });
  };
}

Regularizer regularizers::l2(double scale) {
  return [scale](const Tensor& w) {
    return in_floats("l2", w, [&](const Tensor& wide) { return scale / 2 * sum(square(wide)); });
  };
}

}  // namespace reel
