#pragma once

#include <functional>
#include <utility>
#include <vector>

#include <reel/detail/structure.hpp>
#include <reel/shaping.hpp>
#include <reel/tape.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Derivatives of functions. They are built on tapes, so they nest, and can be traced.

/// A function that gives `function(x, rest...)` and the gradient of its sum with respect to `x`.
/// `x` is a tensor, or tuples, pairs, arrays, vectors and string maps of tensors, and its gradient
/// has the same structure, with zeros where there is no dependence. A variable there is read. Pass
/// a layer as `std::ref(layer)`.
template <class Function>
auto value_and_grad(Function function) {
  return [function = std::move(function)](const auto& x, const auto&... rest) {
    Tape tape({.watch_variables = false});
    std::vector<Tensor> sources;
    // New identities, in case a tensor is given twice or the function also captures it.
    const auto watched = detail::map_leaves(x, [&](const Tensor& leaf) {
      tape.watch(sources.emplace_back(identity(leaf)));
      return sources.back();
    });
    const Tensor value = function(watched, rest...);
    const std::vector<Tensor> slopes =
        tape.gradients(value, sources, {.zeros_if_unconnected = true});
    auto next = slopes.begin();
    return std::pair(value, detail::map_leaves(watched, [&](const Tensor&) { return *next++; }));
  };
}

/// As `value_and_grad`, giving only the gradient.
///
///     grad([](const Tensor& x) { return x * x; })(tensor(3.F));  // 6
template <class Function>
auto grad(Function function) {
  return [both = value_and_grad(std::move(function))](const auto&... arguments) {
    return both(arguments...).second;
  };
}

/// A function of one tensor.
using TensorFunction = std::function<Tensor(const Tensor&)>;

/// The value of `function` at `x`, and the product of `cotangent`, shaped as that value, with the
/// Jacobian.
std::pair<Tensor, Tensor> vjp(const TensorFunction& function, const Tensor& x,
                              const Tensor& cotangent);

/// The value of `function` at `x`, and its derivative in the direction `tangent`, shaped as `x`. It
/// takes two backward passes.
std::pair<Tensor, Tensor> jvp(const TensorFunction& function, const Tensor& x,
                              const Tensor& tangent);

/// The derivative of each element of `function(x)` by each of `x`: [result's axes..., x's axes...].
/// Both shapes must be known. It takes a backward pass per element of the result.
Tensor jacobian(const TensorFunction& function, const Tensor& x);

/// The second derivatives of the sum of `function(x)`: [x's axes..., x's axes...].
Tensor hessian(const TensorFunction& function, const Tensor& x);

/// `function()`, without keeping its intermediate results for the backward pass, which computes
/// them again. The function itself runs once: the second pass repeats its ops on the same variable
/// values and random keys, and repeats no update. A recorded branch or loop with state inside
/// cannot be repeated, so then everything is kept.
///
///     x = recompute([&] { return block(x); });
Tensor recompute(const std::function<Tensor()>& function);

/// Options of `check_gradient`.
struct GradientCheckOptions {
  double step = 1e-6;       ///< Of the central differences.
  double tolerance = 1e-5;  ///< Absolute, or relative for derivatives above 1.
};

/// Compares the Jacobian of `function` at `x`, in float64, with finite differences. If they differ,
/// it throws InvalidArgument with the worst element and both values.
void check_gradient(const TensorFunction& function, const Tensor& x,
                    const GradientCheckOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
