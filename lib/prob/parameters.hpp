// What distributions do with their parameters.
#pragma once

#include <reel/assertions.hpp>
#include <reel/distributions.hpp>
#include <reel/scope.hpp>

#include "ops/all.hpp"

namespace reel::detail {

// Both in one floating-point type and shape.
inline std::pair<Tensor, Tensor> broadcast_parameters(const Operand& a, const Operand& b) {
  const auto chosen = [&](bool first) {
    const Tensor value = where(tensor(first), a, b);
    return is_floating(value.dtype()) ? value : cast(value, float32);
  };
  return {chosen(true), chosen(false)};
}

// `x`, once the condition is known to hold, if that was asked for.
template <class Condition>
Tensor validated(const Tensor& x, const prob::DistributionOptions& options,
                 const Condition& condition, std::string_view message) {
  return options.validate ? with_dependencies({assert_that(condition(x), message)}, {x})[0] : x;
}

inline Tensor validated_positive(const Tensor& x, const prob::DistributionOptions& options,
                                 std::string_view what) {
  return validated(
      x, options, [](const Tensor& each) { return each > 0; },
      fmt::format("{} must be positive", what));
}

template <class Kind>
const Kind& same_kind(const Kind& /*own*/, const prob::Distribution& other) {
  if (const auto* same = dynamic_cast<const Kind*>(&other)) return *same;
  fail<Unimplemented>("kl_divergence: needs two distributions of one kind");
}

}  // namespace reel::detail
