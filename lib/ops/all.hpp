// The public ops, for gradient rules and decompositions.
#pragma once

#include <reel/activation.hpp>
#include <reel/assertions.hpp>
#include <reel/bitwise.hpp>
#include <reel/creation.hpp>
#include <reel/cumulative.hpp>
#include <reel/gathering.hpp>
#include <reel/joining.hpp>
#include <reel/linalg.hpp>
#include <reel/logic.hpp>
#include <reel/math.hpp>
#include <reel/matrices.hpp>
#include <reel/reduction.hpp>
#include <reel/shaping.hpp>
#include <reel/sorting.hpp>
#include <reel/special.hpp>

#include "ops/checks.hpp"
#include "ops/operands.hpp"
#include "ops/rules.hpp"
#include "ops/sizes.hpp"

namespace reel::detail {

// `value` repeated to the shape of `like`, as a view.
Tensor filled_like(const Tensor& like, Scalar value);

// `x` divided by the number of elements of `whole` that went into each of `part`.
Tensor per_element(const Tensor& x, const Tensor& part, const Tensor& whole);

// The gradient at the logits, from that at their softmax.
Tensor through_softmax(const Tensor& probabilities, const Tensor& gradient);

// sqrt(x), with a gradient of 0 at 0.
Tensor root_with_finite_slope(const Tensor& x);

Tensor add_lists(const Tensor& a, const Tensor& b);

// The sum of two gradients, where either may be undefined and then counts for nothing.
inline Tensor add_present(Tensor a, Tensor b) {
  if (!a.defined() || !b.defined()) return a.defined() ? std::move(a) : std::move(b);
  return body(a).dtype == DType::variant ? add_lists(a, b) : std::move(a) + std::move(b);
}

// Puts `name` before the message of any error from `compute`.
template <class Compute>
auto with_errors_named(std::string_view name, const Compute& compute) {
  try {
    return compute();
  } catch (Error& error) {
    error.surround(fmt::format("{}: ", name));
    throw;
  } catch (const std::bad_alloc&) {
    fail_without_memory(name);
  }
}

// Runs an op that is made of others. Their errors, now or in a replay, name it and not them, so
// `function` must be a literal.
template <class Compute>
auto composed(std::string_view function, const Compute& compute) {
  if (!listeners.composing.empty()) return compute();
  const struct Ending {
    ~Ending() { listeners.composing = {}; }
  } ending;
  listeners.composing = function;
  return with_errors_named(function, compute);
}

// The same for one on floating-point tensors, which works in float32 on 16-bit ones and rounds
// once.
template <class Compute>
Tensor in_floats(std::string_view function, const Tensor& x, const Compute& compute) {
  return composed(function, [&] {
    require(x, Accepts::floats);
    return cast(compute(cast(x, computed_as(x.dtype()))), x.dtype());
  });
}

}  // namespace reel::detail
