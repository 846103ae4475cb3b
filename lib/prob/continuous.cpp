// The normal distributions, and what all have in common.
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

}  // namespace

Parameter::Parameter(const Operand& given, int /*tag*/) : number_(Access::number(given)) {
  if (!number_) tensor_ = *Access::tensor(given);
}

Tensor Parameter::read() const {
  return number_ ? tensor(*number_) : variable_.defined() ? variable_.read() : tensor_;
}

DType Parameter::dtype() const {
  return number_ ? number_->dtype() : variable_.defined() ? variable_.dtype() : tensor_.dtype();
}

Shape Parameter::shape() const {
  return number_ ? Shape{} : variable_.defined() ? variable_.shape() : tensor_.shape();
}

Tensor Distribution::prob(const Tensor& x) const { return exp(log_prob(x)); }
Tensor Distribution::cdf(const Tensor& /*x*/) const { fail_without("cdf"); }
Tensor Distribution::entropy() const { fail_without("entropy"); }
Tensor Distribution::mean() const { fail_without("mean"); }
Tensor Distribution::variance() const { fail_without("variance"); }
Tensor Distribution::stddev() const { return sqrt(variance()); }
Tensor Distribution::kl_divergence(const Distribution& /*other*/) const {
  fail_without("kl_divergence");
}

// The parameters, in the type that is worked in.
struct Normal::Values {
  explicit Values(const Normal& of) {
    std::tie(given, scale) = broadcast_parameters(of.mean_, of.scale_);
    mean = computed_value(of.mean_, given);
    scale = computed_value(of.scale_, scale);
    // A scale of 0 still has its draws and moments.
    scale = validated(scale, of.options_.validate ? scale > 0 : scale >= 0, of.options_,
                      "Normal: the scale must be positive");
  }

  Tensor standardized(const Tensor& x) const {
    require_same_type(given, x);
    return (as_computed(x) - mean) / scale;
  }

  Tensor rounded(const Tensor& result) const { return rounded_like(result, given); }

  Tensor given;
  Tensor mean;
  Tensor scale;
};

Normal::Normal(Parameter mean, Parameter scale, const DistributionOptions& options)
    : mean_(std::move(mean)), scale_(std::move(scale)), options_(options) {
  const Values checked_now(*this);
}

Shape Normal::batch_shape() const { return broadcast_shapes(mean_.shape(), scale_.shape()); }

Tensor Normal::draw(const Tensor& count, const random::Seed& seed) const {
  const Values p(*this);
  const Tensor standard =
      random::normal(joined({count, shape_of(p.mean)}), {.dtype = p.mean.dtype(), .seed = seed});
  return cast(p.mean + p.scale * standard, p.given.dtype());
}

Tensor Normal::log_prob(const Tensor& x) const {
  const Values p(*this);
  return p.rounded(-0.5 * square(p.standardized(x)) - log(p.scale) - half_log_two_pi);
}

Tensor Normal::cdf(const Tensor& x) const {
  const Values p(*this);
  return p.rounded(0.5 * erfc(p.standardized(x) / -std::numbers::sqrt2));
}

Tensor Normal::entropy() const {
  const Values p(*this);
  return p.rounded(log(p.scale) + (0.5 + half_log_two_pi));
}

Tensor Normal::mean() const { return Values(*this).given; }
Tensor Normal::variance() const { return square(stddev()); }

Tensor Normal::stddev() const {
  const Values p(*this);
  return p.rounded(p.scale);
}

Tensor Normal::kl_divergence(const Distribution& other) const {
  const Values p(*this);
  const Values q(same_kind(*this, other));
  require_same_type(q.given, p.given);
  const Tensor log_ratio = log(p.scale) - log(q.scale);
  return p.rounded(0.5 * (square((p.mean - q.mean) / q.scale) + expm1(2 * log_ratio)) - log_ratio);
}

DiagonalNormal::DiagonalNormal(Parameter mean, Parameter scale, const DistributionOptions& options)
    : each_(std::move(mean), std::move(scale), options) {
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
Tensor DiagonalNormal::stddev() const { return each_.stddev(); }
Tensor DiagonalNormal::kl_divergence(const Distribution& other) const {
  return sum(each_.kl_divergence(same_kind(*this, other).each_), -1);
}

}  // namespace reel::prob
