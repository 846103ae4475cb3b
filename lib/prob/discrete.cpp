// The distributions of whole numbers.
#include <reel/cross_entropy.hpp>

#include <cmath>

#include "prob/parameters.hpp"

namespace reel::prob {

using namespace detail;

namespace {

// Whichever of the two was given.
const Parameter& given_of(const Chances& chances) {
  if (chances.logits.defined() == chances.probs.defined()) fail("give either logits or probs");
  return chances.logits.defined() ? chances.logits : chances.probs;
}

// Its present value, in the type that is worked in.
Tensor values_of(const Chances& chances, const DistributionOptions& options) {
  Tensor given = as_computed(given_of(chances).read());
  require(given, Accepts::floats);
  if (chances.logits.defined() || !options.validate) return given;
  return validated(given, (given >= 0) & (given <= 1), options, "probs must be in [0, 1]");
}

Tensor rounded_for(const Tensor& result, const Chances& chances) {
  return cast(result, widened_type(given_of(chances).dtype()));
}

// p * x. Where p is 0, even a finite x is left out, since a gradient that it scales could overflow.
Tensor times_chance(const Tensor& log_p, const Tensor& x) {
  const Tensor p = exp(log_p);
  return p * where(p == 0, 0, x);
}

Tensor divergence_terms(const Tensor& log_p, const Tensor& log_q) {
  return times_chance(log_p, log_p) - times_chance(log_p, log_q);
}

// The logarithms of the chances of 1 and of 0.
std::pair<Tensor, Tensor> log_chances(const Chances& chances, const DistributionOptions& options) {
  const Tensor values = values_of(chances, options);
  if (chances.logits.defined()) return {log_sigmoid(values), log_sigmoid(-values)};
  const Tensor probs = where((values < 0) | (values > 1), NAN, values);
  return {log_by(log, probs, 0), log_by(log1p, -probs, -1)};
}

Tensor logits_of(const Chances& chances, const DistributionOptions& options) {
  const Tensor values = values_of(chances, options);
  return chances.logits.defined() ? values : log_by(log, values, 0);
}

}  // namespace

Bernoulli::Bernoulli(Chances chances, const DistributionOptions& options)
    : chances_(std::move(chances)), options_(options) {
  values_of(chances_, options_);
}

Shape Bernoulli::batch_shape() const { return given_of(chances_).shape(); }

Tensor Bernoulli::draw(const Tensor& count, const random::Seed& seed) const {
  const Tensor p = exp(log_chances(chances_, options_).first);
  const Tensor known =
      checked(p, p >= 0, "Bernoulli: cannot draw from a NaN, or from probs outside [0, 1]");
  return cast(random::bernoulli(joined({count, shape_of(p)}), known, seed), int32);
}

Tensor Bernoulli::log_prob(const Tensor& x) const {
  const auto [log_one, log_zero] = log_chances(chances_, options_);
  const Tensor given = cast(x, log_one.dtype());
  const Tensor is_off = (given < 0) | (given > 1);
  const Tensor one = where(is_off, 0, given);
  const Tensor mass = times_unless_zero(one, log_one) + times_unless_zero(1 - one, log_zero);
  return rounded_for(where(is_off, -INFINITY, mass), chances_);
}

Tensor Bernoulli::entropy() const {
  const auto [log_one, log_zero] = log_chances(chances_, options_);
  return rounded_for(-(times_chance(log_one, log_one) + times_chance(log_zero, log_zero)),
                     chances_);
}

Tensor Bernoulli::mean() const {
  return rounded_for(exp(log_chances(chances_, options_).first), chances_);
}

Tensor Bernoulli::variance() const {
  const auto [log_one, log_zero] = log_chances(chances_, options_);
  return rounded_for(exp(log_one + log_zero), chances_);
}

Tensor Bernoulli::stddev() const {
  const auto [log_one, log_zero] = log_chances(chances_, options_);
  return rounded_for(exp((log_one + log_zero) / 2), chances_);
}

Tensor Bernoulli::kl_divergence(const Distribution& other) const {
  const Bernoulli& to = same_kind(*this, other);
  const auto [log_one, log_zero] = log_chances(chances_, options_);
  const auto [to_one, to_zero] = log_chances(to.chances_, to.options_);
  return rounded_for(divergence_terms(log_one, to_one) + divergence_terms(log_zero, to_zero),
                     chances_);
}

Categorical::Categorical(Chances chances, const DistributionOptions& options)
    : chances_(std::move(chances)), options_(options) {
  if (values_of(chances_, options_).rank() == 0) {
    fail("Categorical: the chances need an axis of classes");
  }
}

Shape Categorical::batch_shape() const { return leading(given_of(chances_).shape(), -1); }

Tensor Categorical::draw(const Tensor& count, const random::Seed& seed) const {
  const Tensor logits = logits_of(chances_, options_);
  const Tensor batch = extents_of(logits, 0, -1);
  const Tensor rows = reshape(logits, joined({prod(batch), extent_of(logits, -1)}));
  return cast(
      reshape(transpose(random::categorical(rows, prod(count), seed)), joined({count, batch})),
      int32);
}

Tensor Categorical::log_prob(const Tensor& x) const {
  const Tensor logits = logits_of(chances_, options_);
  const Tensor count = extent_of(logits, -1);
  const Tensor whole = cast(x, int64);
  const Tensor is_class = (whole >= 0) & (whole < count) & (cast(whole, x.dtype()) == x);
  const Tensor classes = where(is_class, whole, filled(extents_of(logits, 0, -1), 0, int64));
  const Tensor rows = broadcast_to(logits, joined({shape_of(classes), count}));
  return rounded_for(where(is_class, -sparse_softmax_cross_entropy(rows, classes), -INFINITY),
                     chances_);
}

Tensor Categorical::probs() const {
  return rounded_for(softmax(logits_of(chances_, options_)), chances_);
}

Tensor Categorical::entropy() const {
  const Tensor logs = log_softmax(logits_of(chances_, options_));
  return rounded_for(-sum(times_chance(logs, logs), -1), chances_);
}

Tensor Categorical::kl_divergence(const Distribution& other) const {
  const Categorical& to = same_kind(*this, other);
  const Tensor terms = divergence_terms(log_softmax(logits_of(chances_, options_)),
                                        log_softmax(logits_of(to.chances_, to.options_)));
  return rounded_for(sum(terms, -1), chances_);
}

}  // namespace reel::prob
