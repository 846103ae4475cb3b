#include <reel/losses.hpp>

#include <reel/collection.hpp>
#include <reel/cross_entropy.hpp>

#include "base/settings.hpp"
#include "ops/extremes.hpp"
#include "ops/precision.hpp"
#include "state/context.hpp"

namespace reel {

using namespace detail;

namespace {

// What is left out may be padding, such as a NaN or a class of -1. It goes before anything is
// computed, since zero times a NaN slope is NaN. The last `inner` axes of `x` are within a term.
Tensor unless_left_out(const Tensor& x, const Tensor& weights, int inner = 0) {
  if (!weights.defined()) return x;
  const Tensor terms = inner == 0 ? shape_of(x) : extents_of(x, 0, -inner);
  return where(with_trailing_axes(broadcast_to(cast(weights, boolean), terms), inner), x, 0);
}

// The same in the type that is worked in. 16 bits may hold a loss, and not each of its terms.
Tensor wide_unless_left_out(const Tensor& x, const Tensor& weights, int inner = 0) {
  return as_computed(unless_left_out(x, weights, inner));
}

Tensor error_of(const Tensor& predictions, const Tensor& labels, const Tensor& weights) {
  require_same_type(predictions, labels);
  return wide_unless_left_out(predictions, weights) -
         wide_unless_left_out(with_shape(labels, shape_of(predictions), "the labels"), weights);
}

// The loss has the type of `input`, unless a PrecisionScope widens that.
Tensor loss_of(const Tensor& terms, const Tensor& weights, const Tensor& input) {
  const Tensor wide_loss = in_floats("losses::weighted", widened(terms), [&](const Tensor& wide) {
    if (!weights.defined()) return divide_no_nan(sum(wide), cast(size_of(wide), wide.dtype()));
    const Tensor each = broadcast_to(cast(weights, wide.dtype()), shape_of(wide));
    return divide_no_nan(sum(where(each != 0, wide, 0) * each), sum(cast(each != 0, wide.dtype())));
  });
  Tensor loss = cast(wide_loss, widened_type(input.dtype()));
  if (current_context().registry->is_graph() && !is_recording_nested()) {
    add_to_collection(keys::losses, loss);
  }
  return loss;
}

}  // namespace

Tensor losses::weighted(const Tensor& terms, const Tensor& weights) {
  return loss_of(terms, weights, terms);
}

Tensor losses::mean_squared_error(const Tensor& predictions, const Tensor& labels,
                                  const Tensor& weights) {
  return loss_of(square(error_of(predictions, labels, weights)), weights, predictions);
}

Tensor losses::absolute_difference(const Tensor& predictions, const Tensor& labels,
                                   const Tensor& weights) {
  return loss_of(abs(error_of(predictions, labels, weights)), weights, predictions);
}

Tensor losses::huber(const Tensor& predictions, const Tensor& labels, const Tensor& weights,
                     double delta) {
  require_above_zero("huber: delta", delta);
  const Tensor error = abs(error_of(predictions, labels, weights));
  const Tensor near = minimum(error, delta);
  return loss_of(square(near) / 2 + delta * (error - near), weights, predictions);
}

Tensor losses::softmax_cross_entropy(const Tensor& logits, const Tensor& labels,
                                     const Tensor& weights, double smoothing) {
  require_share("softmax_cross_entropy: smoothing", smoothing);
  Tensor wanted = wide_unless_left_out(labels, weights, 1);
  if (smoothing != 0) {
    wanted = wanted * (1 - smoothing) + smoothing / cast(shape_of(labels)(-1), wanted.dtype());
  }
  return loss_of(reel::softmax_cross_entropy(wide_unless_left_out(logits, weights, 1), wanted),
                 weights, logits);
}

Tensor losses::sparse_softmax_cross_entropy(const Tensor& logits, const Tensor& labels,
                                            const Tensor& weights) {
  return weighted(reel::sparse_softmax_cross_entropy(unless_left_out(logits, weights, 1),
                                                     unless_left_out(labels, weights)),
                  weights);
}

Tensor losses::sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels,
                                     const Tensor& weights) {
  return weighted(reel::sigmoid_cross_entropy(unless_left_out(logits, weights),
                                              unless_left_out(labels, weights)),
                  weights);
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
