#pragma once

#include <functional>
#include <string>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// The gradient for each input of an op, given its inputs, its output and the gradient arriving
/// there. An undefined tensor means none. A rule that is written in ops can be traced and
/// differentiated again, and goes into copies and exports of its graph. So it is called for as long
/// as that graph or a copy lives.
using GradientRule = std::function<std::vector<Tensor>(
    const std::vector<Tensor>& inputs, const Tensor& output, const Tensor& upstream)>;

/// `output` as a function of `inputs` alone, whose gradient is what `rule` says. How `output` was
/// really computed no longer counts.
///
///     // Rounds, but passes the gradient straight through.
///     custom_gradient(round(x), {x}, [](auto&, auto&, Tensor g) { return std::vector{g}; });
Tensor custom_gradient(const Tensor& output, const std::vector<Tensor>& inputs, GradientRule rule);

/// An op with a kernel of your own, which works eagerly and in every kind of recording.
struct CustomOp {
  /// For error messages.
  std::string name;
  /// The result's shape, from the inputs' types and shapes. In a graph these may have unknown
  /// extents, and the inputs no values. By default, the shape of the first input.
  std::function<Shape(const std::vector<Tensor>& inputs)> shape{};
  /// Computes the result, of the first input's type, from inputs that are contiguous. It must have
  /// no other effect, since replays may skip it or call it from several threads.
  std::function<Tensor(const std::vector<Tensor>& inputs)> kernel;
  /// Without one, asking for a gradient through the op is Unimplemented.
  GradientRule gradient{};

  /// Applies the op to at least one input.
  Tensor operator()(const std::vector<Tensor>& inputs) const;
};

}  // namespace reel
#pragma GCC visibility pop
