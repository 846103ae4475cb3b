#include <reel/differentiation.hpp>

#include <reel/joining.hpp>

#include "ops/all.hpp"

namespace reel {

using namespace detail;

namespace {

// `x` under an identity of its own, in case the function also captures it.
Tensor watched_copy(Tape& tape, const Tensor& x) {
  Tensor copy = identity(x);
  tape.watch(copy);
  return copy;
}

GradientOptions flowing_from(Tensor upstream) {
  return {.upstream = std::move(upstream), .zeros_if_unconnected = true};
}

}  // namespace

std::pair<Tensor, Tensor> vjp(const TensorFunction& function, const Tensor& x,
                              const Tensor& cotangent) {
  Tape tape({.watch_variables = false});
  const Tensor input = watched_copy(tape, x);
  const Tensor value = function(input);
  return {value, tape.gradient(value, input, flowing_from(cotangent))};
}

// The product of u with the Jacobian is linear in u, so its gradient by u has the Jacobian in it
// the other way round. u is ones, because some rules treat a zero gradient as a special case.
std::pair<Tensor, Tensor> jvp(const TensorFunction& function, const Tensor& x,
                              const Tensor& tangent) {
  Tape forward({.watch_variables = false});
  const Tensor input = watched_copy(forward, x);
  const Tensor value = function(input);
  Tape backward({.watch_variables = false});
  const Tensor u = watched_copy(backward, filled_like(value, 1));
  const Tensor pulled = forward.gradient(value, input, flowing_from(u));
  return {value, backward.gradient(pulled, u, flowing_from(tangent))};
}

Tensor jacobian(const TensorFunction& function, const Tensor& x) {
  Tape tape({.persistent = true, .watch_variables = false});
  const Tensor input = watched_copy(tape, x);
  const Tensor value = function(input);
  if (!has_fixed_shape(value) || !has_fixed_shape(x)) {
    fail("jacobian: needs known shapes, got {} from {}", describe(value), describe(x));
  }
  Shape shape = value.shape();
  for (const std::int64_t extent : x.shape()) shape.push_back(extent);
  if (shape.size() == 0) return zeros(shape, x.dtype());

  std::vector<Tensor> rows;
  rows.reserve(value.size());
  for (std::int64_t i = 0; i < value.size(); ++i) {
    const Tensor unit = reshape(one_hot(tensor(i), value.size(), value.dtype()), value.shape());
    rows.push_back(tape.gradient(value, input, flowing_from(unit)));
  }
  return reshape(stack(rows), shape);
}

Tensor hessian(const TensorFunction& function, const Tensor& x) {
  return jacobian(grad(function), x);
}

void check_gradient(const TensorFunction& function, const Tensor& x,
                    const GradientCheckOptions& options) {
  const Unobserved unobserved;
  const Tensor at = cast(x, float64);
  const std::int64_t count = at.size();
  if (count == 0) return;
  const Tensor claimed = reshape(jacobian(function, at), {-1, count});
  std::vector<Tensor> columns;
  columns.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const Tensor step = reshape(one_hot(tensor(i), count, float64), at.shape()) * options.step;
    columns.push_back(flatten(cast(function(at + step) - function(at - step), float64), 0) /
                      (2 * options.step));
  }
  const Tensor measured = stack(columns, 1);
  const Tensor errors = abs(claimed - measured) / maximum(abs(measured), 1);
  if (max(errors).item<double>() <= options.tolerance) return;
  const auto worst = argmax(flatten(errors, 0)).item<std::int64_t>();
  const std::int64_t row = worst / count;
  const std::int64_t column = worst % count;
  fail(
      "check_gradient: the derivative of result element {} by input element {} is {}, but finite "
      "differences give {}",
      row, column, claimed(row, column).item<double>(), measured(row, column).item<double>());
}

}  // namespace reel
