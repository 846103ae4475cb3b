// What distributions do with their parameters.
#pragma once

#include <reel/assertions.hpp>
#include <reel/distributions.hpp>
#include <reel/scope.hpp>

#include "ops/extremes.hpp"
#include "ops/precision.hpp"

namespace reel::detail {

// Their present values, in one floating-point type and shape.
inline std::pair<Tensor, Tensor> broadcast_parameters(const prob::Parameter& a,
                                                      const prob::Parameter& b) {
  const DType given = Access::number(a) ? b.dtype() : a.dtype();
  const DType dtype = is_floating(given) ? given : float32;
  const auto value_of = [&](const prob::Parameter& parameter) {
    if (const auto& number = Access::number(parameter)) return tensor(*number, dtype);
    return is_floating(given) ? parameter.read() : cast(parameter.read(), dtype);
  };
  const Tensor first = value_of(a);
  const Tensor second = value_of(b);
  return {where(tensor(true), first, second), where(tensor(false), first, second)};
}

// A result of `broadcast_parameters` in the type that is worked in. A number is not rounded to 16
// bits on the way.
inline Tensor computed_value(const prob::Parameter& parameter, const Tensor& value) {
  const auto& number = Access::number(parameter);
  const DType dtype = computed_as(value.dtype());
  return number && dtype != value.dtype() ? filled(shape_of(value), *number, dtype)
                                          : as_computed(value);
}

// `x`, with NaN where it is not `valid`; or an error for that, if one was asked for.
inline Tensor validated(const Tensor& x, const Tensor& valid,
                        const prob::DistributionOptions& options, std::string_view message) {
  return options.validate ? with_dependencies({assert_that(valid, message)}, {x})[0]
                          : where(valid, x, NAN);
}

// A result that was worked out in a wider type, rounded once to that of `parameter`.
inline Tensor rounded_like(const Tensor& result, const Tensor& parameter) {
  return cast(result, widened_type(parameter.dtype()));
}

template <class Kind>
const Kind& same_kind(const Kind& /*own*/, const prob::Distribution& other) {
  if (const auto* same = dynamic_cast<const Kind*>(&other)) return *same;
  fail<Unimplemented>("kl_divergence: needs two distributions of one kind");
}

}  // namespace reel::detail
