// The distributions of real numbers, and what all have in common.
#include <numbers>

#include <cmath>

#include "prob/parameters.hpp"

namespace reel::prob {

using namespace detail;

namespace {

[[noreturn]] void fail_without(std::string_view member) {
  fail<Unimplemented>("this distribution has no {}", member);
}

constexpr double half_log_two_pi = 0.9189385332046727;

Tensor log_beta(const Tensor& a, const Tensor& b) { return lgamma(a) + lgamma(b) - lgamma(a + b); }

}  // namespace

Tensor Distribution::prob(const Tensor& x) const { return exp(log_prob(x)); }
Tensor Distribution::cdf(const Tensor& /*x*/) const { fail_without("cdf"); }
Tensor Distribution::entropy() const { fail_without("entropy"); }
Tensor Distribution::mean() const { fail_without("mean"); }
Tensor Distribution::variance() const { fail_without("variance"); }
Tensor Distribution::stddev() const { return sqrt(variance()); }
Tensor Distribution::kl_divergence(const Distribution& /*other*/) const {
  fail_without("kl_divergence");
}

Normal::Normal(Operand mean, Operand scale, const DistributionOptions& options) {
  std::tie(mean_, scale_) = broadcast_parameters(mean, scale);
  scale_ = validated_positive(scale_, options, "Normal: the scale");
}

Shape Normal::batch_shape() const { return mean_.shape(); }

Tensor Normal::draw(const Tensor& count, const random::Seed& seed) const {
  return mean_ + scale_ * random::normal(joined({count, shape_of(mean_)}),
                                         {.dtype = mean_.dtype(), .seed = seed});
}

Tensor Normal::log_prob(const Tensor& x) const {
  return -0.5 * square((x - mean_) / scale_) - log(scale_) - half_log_two_pi;
}
Tensor Normal::cdf(const Tensor& x) const {
  return 0.5 * erfc((mean_ - x) / (scale_ * std::numbers::sqrt2));
}
Tensor Normal::entropy() const { return log(scale_) + (0.5 + half_log_two_pi); }
Tensor Normal::mean() const { return mean_; }
Tensor Normal::variance() const { return square(scale_); }

Tensor Normal::kl_divergence(const Distribution& other) const {
  const Normal& to = same_kind(*this, other);
  const Tensor log_ratio = log(scale_) - log(to.scale_);
  return 0.5 * (square((mean_ - to.mean_) / to.scale_) + expm1(2 * log_ratio)) - log_ratio;
}

DiagonalNormal::DiagonalNormal(Operand mean, Operand scale, const DistributionOptions& options)
    : each_(mean, scale, options) {
  with_errors_named("DiagonalNormal", [&] { return known_rank(each_.mean(), 1); });
}

Shape DiagonalNormal::batch_shape() const { return leading(each_.batch_shape(), -1); }
Shape DiagonalNormal::event_shape() const { return {each_.batch_shape()[-1]}; }
Tensor DiagonalNormal::draw(const Tensor& count, const random::Seed& seed) const {
  return each_.sample(count, seed);
}
Tensor DiagonalNormal::log_prob(const Tensor& x) const { return sum(each_.log_prob(x), -1); }
Tensor DiagonalNormal::entropy() const { return sum(each_.entropy(), -1); }
Tensor DiagonalNormal::mean() const { return each_.mean(); }
Tensor DiagonalNormal::variance() const { return each_.variance(); }
Tensor DiagonalNormal::kl_divergence(const Distribution& other) const {
  return sum(each_.kl_divergence(same_kind(*this, other).each_), -1);
}

Gamma::Gamma(Operand concentration, Operand rate, const DistributionOptions& options) {
  const auto [first, second] = broadcast_parameters(concentration, rate);
  concentration_ = validated_positive(first, options, "Gamma: the concentration");
  rate_ = validated_positive(second, options, "Gamma: the rate");
}

Shape Gamma::batch_shape() const { return rate_.shape(); }
Tensor Gamma::draw(const Tensor& count, const random::Seed& seed) const {
  return random::gamma(joined({count, shape_of(rate_)}), concentration_, seed) / rate_;
}

Tensor Gamma::log_prob(const Tensor& x) const {
  return concentration_ * log(rate_) + xlogy(concentration_ - 1, x) - rate_ * x -
         lgamma(concentration_);
}

Tensor Gamma::entropy() const {
  return concentration_ - log(rate_) + lgamma(concentration_) +
         (1 - concentration_) * digamma(concentration_);
}
Tensor Gamma::mean() const { return concentration_ / rate_; }
Tensor Gamma::variance() const { return concentration_ / square(rate_); }

Tensor Gamma::kl_divergence(const Distribution& other) const {
  const Gamma& to = same_kind(*this, other);
  return (concentration_ - to.concentration_) * digamma(concentration_) +
         lgamma(to.concentration_) - lgamma(concentration_) +
         to.concentration_ * (log(rate_) - log(to.rate_)) + concentration_ * (to.rate_ / rate_ - 1);
}

Beta::Beta(Operand a, Operand b, const DistributionOptions& options) {
  const auto [first, second] = broadcast_parameters(a, b);
  a_ = validated_positive(first, options, "Beta: a");
  b_ = validated_positive(second, options, "Beta: b");
}

Shape Beta::batch_shape() const { return a_.shape(); }

// In one draw, since two from one key would not be independent, and in float64, in which small
// concentrations seldom give zero twice.
Tensor Beta::draw(const Tensor& count, const random::Seed& seed) const {
  const Tensor pairs =
      random::gamma(joined({count, shape_of(a_), 2}), cast(stack({a_, b_}, -1), float64), seed);
  // Rounding must not reach an end, where the density has no finite value.
  const DType dtype = a_.dtype();
  const int digits = dtype == float64 ? 53 : dtype == float32 ? 24 : dtype == float16 ? 11 : 8;
  const double least = dtype == float16 ? 0x1p-14 : 0x1p-126;
  return cast(clip(pairs(ellipsis, 0) / sum(pairs, -1), least, 1 - std::ldexp(1., -digits)), dtype);
}

Tensor Beta::log_prob(const Tensor& x) const {
  return xlogy(a_ - 1, x) + xlogy(b_ - 1, 1 - x) - log_beta(a_, b_);
}
Tensor Beta::entropy() const {
  return log_beta(a_, b_) - (a_ - 1) * digamma(a_) - (b_ - 1) * digamma(b_) +
         (a_ + b_ - 2) * digamma(a_ + b_);
}
Tensor Beta::mean() const { return a_ / (a_ + b_); }
Tensor Beta::variance() const { return a_ * b_ / (square(a_ + b_) * (a_ + b_ + 1)); }

Tensor Beta::kl_divergence(const Distribution& other) const {
  const Beta& to = same_kind(*this, other);
  const Tensor of_sum = digamma(a_ + b_);
  return log_beta(to.a_, to.b_) - log_beta(a_, b_) + (a_ - to.a_) * (digamma(a_) - of_sum) +
         (b_ - to.b_) * (digamma(b_) - of_sum);
}

}  // namespace reel::prob
