#include <reel/schedules.hpp>

#include <algorithm>
#include <numbers>

#include <reel/sorting.hpp>
#include <reel/special.hpp>

#include "base/settings.hpp"
#include "ops/all.hpp"

namespace reel::optim {
namespace {

// `formula` takes step / steps.
Rate by_progress(const Variable& step, std::int64_t steps,
                 const std::function<Tensor(const Tensor&)>& formula) {
  detail::require_above_zero("a schedule's steps", static_cast<double>(steps));
  return Rate::computed([=] { return formula(cast(step, float64) / steps); });
}

}  // namespace

Rate exponential_decay(const Variable& step, const ExponentialDecayOptions& options) {
  return by_progress(step, options.steps, [=](const Tensor& progress) {
    return options.initial * pow(options.factor, options.staircase ? floor(progress) : progress);
  });
}

Rate polynomial_decay(const Variable& step, const PolynomialDecayOptions& options) {
  return by_progress(step, options.steps, [=](const Tensor& progress) {
    return options.final +
           (options.initial - options.final) * pow(1 - minimum(progress, 1), options.power);
  });
}

Rate cosine_decay(const Variable& step, const CosineDecayOptions& options) {
  return by_progress(step, options.steps, [=](const Tensor& progress) {
    return options.final + (options.initial - options.final) *
                               (1 + cos(std::numbers::pi * minimum(progress, 1))) / 2;
  });
}

Rate piecewise_constant(const Variable& step, const std::vector<std::int64_t>& boundaries,
                        const std::vector<double>& rates) {
  if (rates.size() != boundaries.size() + 1 || !std::ranges::is_sorted(boundaries)) {
    detail::fail("piecewise_constant: needs ascending boundaries and one more rate, got {} and {}",
                 boundaries.size(), rates.size());
  }
  return Rate::computed([step, ends = tensor(boundaries), values = tensor(rates)] {
    return gather(values, searchsorted(ends, cast(step, int64)));
  });
}

Rate warm_up(const Variable& step, std::int64_t steps, const Rate& rate) {
  return by_progress(step, steps, [=](const Tensor& progress) {
    return rate(float64) * minimum(progress + 1. / static_cast<double>(steps), 1);
  });
}

}  // namespace reel::optim
