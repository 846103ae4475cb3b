#include <reel/statistics.hpp>

#include "ops/extremes.hpp"

namespace reel {

using namespace detail;

Tensor detail::root_with_finite_slope(const Tensor& x) {
  const Tensor at_zero = x == 0;
  return where(at_zero, 0, sqrt(where(at_zero, 1, x)));
}

Moments moments(const Tensor& x, const Axes& axes, bool keepdims) {
  return {in_floats("moments", x, [&](const Tensor& wide) { return mean(wide, axes, keepdims); }),
          var(x, axes, keepdims)};
}

Tensor var(const Tensor& x, const Axes& axes, bool keepdims) {
  return in_floats("var", x, [&](const Tensor& wide) {
    return mean(square(wide - mean(wide, axes, true)), axes, keepdims);
  });
}

Tensor stddev(const Tensor& x, const Axes& axes, bool keepdims) {
  return in_floats("stddev", x, [&](const Tensor& wide) {
    return root_with_finite_slope(var(wide, axes, keepdims));
  });
}

Tensor norm(const Tensor& x, const Axes& axes, bool keepdims) {
  return in_floats("norm", x, [&](const Tensor& wide) {
    return root_with_finite_slope(sum(square(wide), axes, keepdims));
  });
}

Tensor clip_by_norm(const Tensor& x, double limit, const Axes& axes) {
  return in_floats("clip_by_norm", x, [&](const Tensor& wide) {
    if (limit <= 0) fail("the limit must be positive, got {}", limit);
    return wide / maximum(1, norm(wide, axes, true) / limit);
  });
}

Tensor l2_normalize(const Tensor& x, const Axes& axes, double epsilon) {
  return in_floats("l2_normalize", x, [&](const Tensor& wide) {
    return wide * rsqrt(maximum(sum(square(wide), axes, true), epsilon));
  });
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdims) {
  return in_floats("logsumexp", x, [&](const Tensor& wide) {
    const Tensor largest = max(stop_gradient(wide), axes, true);
    const Tensor shift = where(isfinite(largest), largest, 0);
    // Summing over axes of extent 1 drops them.
    return sum(log_by(log, sum(exp(wide - shift), axes, true), 0) + shift, axes, keepdims);
  });
}

}  // namespace reel
