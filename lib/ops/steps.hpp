// Optimizers' formulas, as pure primitives from the old state to the new.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

// (weight, gradient, rate) -> weight - rate * gradient
extern const Primitive descent_step_op;

// (weight, m, v, gradient, rate, epsilon[, kept]) -> (weight, m, v), with AdamAttributes. The rate
// and epsilon already hold the corrections for bias. Weight decay first scales the weight by
// `kept`.
extern const Primitive adam_step_op;

}  // namespace reel::detail
