// The gamma and beta distributions. The textbook's formulas subtract terms of size a log a, which
// leaves no digits for a large concentration a. Here those terms are cancelled on paper, as by
// Loader (2000), and the rest is worked out in float64.
#include <numbers>

#include "prob/parameters.hpp"

namespace reel::detail {

// The two positive parameters of either distribution, in float64.
struct PositivePair {
  PositivePair(const prob::Parameter& first, const prob::Parameter& second,
               const prob::DistributionOptions& options, std::string_view first_message,
               std::string_view second_message) {
    const auto [p, q] = broadcast_parameters(first, second);
    given = p;
    const auto positive = [&](const Tensor& x, std::string_view message) {
      return cast(validated(x, x > 0, options, message), float64);
    };
    a = positive(computed_value(first, p), first_message);
    b = positive(computed_value(second, q), second_message);
  }

  Tensor point(const Tensor& x) const {
    require_same_type(given, x);
    return cast(x, float64);
  }

  Tensor rounded(const Tensor& result) const { return rounded_like(result, given); }

  Tensor given;
  Tensor a;
  Tensor b;
};

}  // namespace reel::detail

namespace reel::prob {

using namespace detail;

namespace {

// From here on, four terms of Stirling's series are exact in float64.
constexpr double stirling_from = 32;

// a log a - a - lgamma(a), which grows only as log a.
Tensor log_peak(const Tensor& a) {
  const Tensor small = minimum(a, stirling_from);
  const Tensor large = maximum(a, stirling_from);
  const Tensor w = square(1 / large);
  const Tensor series = (1. / 12 - w * (1. / 360 - w * (1. / 1260 - w / 1680))) / large;
  return where(a < stirling_from, small * log(small) - small - lgamma(small),
               0.5 * log(large / (2 * std::numbers::pi)) - series);
}

// Its derivative, log a - digamma(a).
Tensor peak_slope(const Tensor& a) {
  const Tensor small = minimum(a, stirling_from);
  const Tensor large = maximum(a, stirling_from);
  const Tensor w = square(1 / large);
  return where(a < stirling_from, log(small) - digamma(small),
               0.5 / large + w * (1. / 12 - w * (1. / 120 - w * (1. / 252 - w / 240))));
}

// a log(a / m) + m - a, from m - a and log m.
Tensor deviance(const Tensor& a, const Tensor& excess, const Tensor& log_m) {
  const Tensor is_near = abs(excess) < a / 2;
  return excess - a * where(is_near, log1p(where(is_near, excess, 0) / a), log_m - log(a));
}

// The log density at an end, near which it goes as distance^(a - 1), and -inf beyond. For a = 1 it
// starts at log(height), and falls by `slope`. It is NaN for a parameter that is not valid.
Tensor at_end(const Tensor& distance, const Tensor& a, const Tensor& height, const Tensor& slope) {
  const Tensor is_there = distance == 0;
  const Tensor level = log(height) - slope * where(is_there, distance, 0);
  const Tensor there = where(a < 1, INFINITY, where(a > 1, -INFINITY, level));
  return where(isnan(a + height), NAN, where(is_there, there, -INFINITY));
}

// The terms of a beta's logarithm that do not depend on the point.
Tensor beta_peak(const PositivePair& p) {
  return log_peak(p.a) + log_peak(p.b) - log_peak(p.a + p.b);
}

// The deviances of a and b from their shares x and y = 1 - x of a + b.
Tensor beta_deviance(const PositivePair& p, const Tensor& x, const Tensor& y, const Tensor& log_x,
                     const Tensor& log_y) {
  const Tensor excess = p.b * x - p.a * y;
  const Tensor log_total = log(p.a + p.b);
  return deviance(p.a, excess, log_total + log_x) + deviance(p.b, -excess, log_total + log_y);
}

}  // namespace

struct Gamma::Values : PositivePair {
  explicit Values(const Gamma& of)
      : PositivePair(of.concentration_, of.rate_, of.options_,
                     "Gamma: the concentration must be positive",
                     "Gamma: the rate must be positive") {}
};

Gamma::Gamma(Parameter concentration, Parameter rate, const DistributionOptions& options)
    : concentration_(std::move(concentration)), rate_(std::move(rate)), options_(options) {
  const Values checked_now(*this);
}

Shape Gamma::batch_shape() const { return broadcast_shapes(concentration_.shape(), rate_.shape()); }

// Rounding must not reach 0, where the density has no finite value.
Tensor Gamma::draw(const Tensor& count, const random::Seed& seed) const {
  const Values p(*this);
  const Tensor exact = random::gamma(joined({count, shape_of(p.a)}), p.a, seed) / p.b;
  return cast(maximum(exact, least_positive(p.given.dtype())), p.given.dtype());
}

Tensor Gamma::log_prob(const Tensor& x) const {
  const Values p(*this);
  const Tensor point = p.point(x);
  const Tensor is_off = (point <= 0) | (point == INFINITY);
  const Tensor inside = where(is_off, 1, point);
  const Tensor log_x = log(inside);
  const Tensor density =
      log_peak(p.a) - deviance(p.a, p.b * inside - p.a, log(p.b) + log_x) - log_x;
  return p.rounded(where(is_off, at_end(point, p.a, p.b, p.b), density));
}

Tensor Gamma::entropy() const {
  const Values p(*this);
  return p.rounded(log(p.a) - log(p.b) - log_peak(p.a) + (p.a - 1) * peak_slope(p.a));
}

Tensor Gamma::mean() const {
  const Values p(*this);
  return p.rounded(p.a / p.b);
}

Tensor Gamma::variance() const {
  const Values p(*this);
  return p.rounded(p.a / p.b / p.b);
}

Tensor Gamma::stddev() const {
  const Values p(*this);
  return p.rounded(sqrt(p.a) / p.b);
}

Tensor Gamma::kl_divergence(const Distribution& other) const {
  const Values p(*this);
  const Values q(same_kind(*this, other));
  require_same_type(p.given, q.given);
  return p.rounded(log_peak(p.a) - log_peak(q.a) - (p.a - q.a) * peak_slope(p.a) +
                   deviance(q.a, p.a * (q.b / p.b) - q.a, log(p.a) + log(q.b) - log(p.b)));
}

struct Beta::Values : PositivePair {
  explicit Values(const Beta& of)
      : PositivePair(of.a_, of.b_, of.options_, "Beta: a must be positive",
                     "Beta: b must be positive") {}
};

Beta::Beta(Parameter a, Parameter b, const DistributionOptions& options)
    : a_(std::move(a)), b_(std::move(b)), options_(options) {
  const Values checked_now(*this);
}

Shape Beta::batch_shape() const { return broadcast_shapes(a_.shape(), b_.shape()); }

// The share of one gamma number in the sum of two. One of a tiny concentration c would underflow,
// so its logarithm is taken: that of a number of c + 1, less an exponential one over c.
Tensor Beta::draw(const Tensor& count, const random::Seed& seed) const {
  constexpr double tiny = 1. / 16;  // from here on, fewer than one in 10^19 underflow
  const Values p(*this);
  const Tensor pairs = broadcast_to(stack({p.a, p.b}, -1), joined({count, shape_of(p.a), 2}));
  const Tensor is_tiny = pairs < tiny;
  // In one draw, since two from one key would not be independent.
  const Tensor wanted = stack({where(is_tiny, pairs + 1, pairs), filled_like(pairs, 1)});
  const Tensor drawn = random::gamma(shape_of(wanted), wanted, seed);
  const Tensor logs = log(drawn(0)) - where(is_tiny, drawn(1), 0) / pairs;
  // Rounding must not reach an end, where the density has no finite value.
  const DType dtype = p.given.dtype();
  return cast(clip(sigmoid(logs(ellipsis, 0) - logs(ellipsis, 1)), least_positive(dtype),
                   number_below(1, dtype)),
              dtype);
}

Tensor Beta::log_prob(const Tensor& x) const {
  const Values p(*this);
  const Tensor point = p.point(x);
  const Tensor is_off = (point <= 0) | (point >= 1);
  const Tensor inside = where(is_off, 0.5, point);
  const Tensor log_x = log(inside);
  const Tensor log_y = log1p(-inside);
  const Tensor density =
      beta_peak(p) - beta_deviance(p, inside, 1 - inside, log_x, log_y) - log_x - log_y;
  const Tensor off =
      where(point <= 0, at_end(point, p.a, p.b, p.b - 1), at_end(1 - point, p.b, p.a, p.a - 1));
  return p.rounded(where(is_off, off, density));
}

Tensor Beta::entropy() const {
  const Values p(*this);
  const Tensor total = p.a + p.b;
  return p.rounded(log(p.a) + log(p.b) - 2 * log(total) - beta_peak(p) +
                   (p.a - 1) * peak_slope(p.a) + (p.b - 1) * peak_slope(p.b) -
                   (total - 2) * peak_slope(total));
}

Tensor Beta::mean() const {
  const Values p(*this);
  return p.rounded(p.a / (p.a + p.b));
}

Tensor Beta::variance() const {
  const Values p(*this);
  const Tensor total = p.a + p.b;
  return p.rounded(p.a / total * (p.b / total) / (total + 1));
}

Tensor Beta::stddev() const {
  const Values p(*this);
  const Tensor total = p.a + p.b;
  return p.rounded(sqrt(p.a) * sqrt(p.b) / total * rsqrt(total + 1));
}

Tensor Beta::kl_divergence(const Distribution& other) const {
  const Values p(*this);
  const Values q(same_kind(*this, other));
  require_same_type(p.given, q.given);
  const Tensor total = p.a + p.b;
  const Tensor of_total = peak_slope(total);
  const Tensor log_total = log(total);
  return p.rounded(
      beta_peak(p) - beta_peak(q) - (p.a - q.a) * (peak_slope(p.a) - of_total) -
      (p.b - q.b) * (peak_slope(p.b) - of_total) +
      beta_deviance(q, p.a / total, p.b / total, log(p.a) - log_total, log(p.b) - log_total));
}

}  // namespace reel::prob
