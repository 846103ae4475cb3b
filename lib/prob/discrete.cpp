// The distributions of whole numbers.
#include <reel/cross_entropy.hpp>

#include <cmath>

#include "prob/parameters.hpp"

namespace reel::prob {

using namespace detail;

namespace {

// Undefined if there are logits instead.
Tensor probs_of(const Chances& chances, const DistributionOptions& options) {
  if (chances.logits.defined() == chances.probs.defined()) fail("give either logits or probs");
  if (chances.logits.defined()) return {};
  return validated(
      chances.probs, options, [](const Tensor& p) { return (p >= 0) & (p <= 1); },
      "probs must be in [0, 1]");
}

// `function(x)`, which is -inf at `pole`, with a gradient of 0 there and not a NaN.
Tensor log_by(Tensor (*function)(Operand), const Tensor& x, int pole) {
  return where(x == pole, -INFINITY, function(where(x == pole, 1, x)));
}

// weight * logarithm, which is 0 for a weight of 0, and so is its gradient.
Tensor times_log(const Tensor& weight, const Tensor& logarithm) {
  return weight * where(weight == 0, 0, logarithm);
}

Tensor divergence_terms(const Tensor& log_p, const Tensor& log_q) {
  return times_log(exp(log_p), log_p - log_q);
}

}  // namespace

Bernoulli::Bernoulli(const Chances& chances, const DistributionOptions& options) {
  const Tensor probs = probs_of(chances, options);
  log_one_ = probs.defined() ? log_by(log, probs, 0) : log_sigmoid(chances.logits);
  log_zero_ = probs.defined() ? log_by(log1p, -probs, -1) : log_sigmoid(-chances.logits);
}

Shape Bernoulli::batch_shape() const { return log_one_.shape(); }

Tensor Bernoulli::draw(const Tensor& count, const random::Seed& seed) const {
  return cast(random::bernoulli(joined({count, shape_of(log_one_)}), mean(), seed), int32);
}

Tensor Bernoulli::log_prob(const Tensor& x) const {
  const Tensor one = cast(x, log_one_.dtype());
  return times_log(one, log_one_) + times_log(1 - one, log_zero_);
}

Tensor Bernoulli::entropy() const {
  return -(times_log(mean(), log_one_) + times_log(exp(log_zero_), log_zero_));
}
Tensor Bernoulli::mean() const { return exp(log_one_); }
Tensor Bernoulli::variance() const { return exp(log_one_ + log_zero_); }

Tensor Bernoulli::kl_divergence(const Distribution& other) const {
  const Bernoulli& to = same_kind(*this, other);
  return divergence_terms(log_one_, to.log_one_) + divergence_terms(log_zero_, to.log_zero_);
}

Categorical::Categorical(const Chances& chances, const DistributionOptions& options) {
  const Tensor probs = probs_of(chances, options);
  log_probs_ = log_softmax(probs.defined() ? log_by(log, probs, 0) : chances.logits);
}

Shape Categorical::batch_shape() const { return leading(log_probs_.shape(), -1); }

Tensor Categorical::draw(const Tensor& count, const random::Seed& seed) const {
  const Tensor batch = extents_of(log_probs_, 0, -1);
  const Tensor rows = reshape(log_probs_, joined({prod(batch), extent_of(log_probs_, -1)}));
  return cast(
      reshape(transpose(random::categorical(rows, prod(count), seed)), joined({count, batch})),
      int32);
}

Tensor Categorical::log_prob(const Tensor& x) const {
  const Tensor classes = cast(x, int64) + filled(extents_of(log_probs_, 0, -1), 0, int64);
  const Tensor rows =
      broadcast_to(log_probs_, joined({shape_of(classes), extent_of(log_probs_, -1)}));
  return -sparse_softmax_cross_entropy(rows, classes);
}

Tensor Categorical::probs() const { return exp(log_probs_); }
Tensor Categorical::entropy() const { return -sum(times_log(probs(), log_probs_), -1); }
Tensor Categorical::kl_divergence(const Distribution& other) const {
  return sum(divergence_terms(log_probs_, same_kind(*this, other).log_probs_), -1);
}

}  // namespace reel::prob
